#include "tensor/deferred.hpp"

#include <utility>

#include "comm/row_map.hpp"

namespace tessera::detail {
namespace {

Array computed(const Array& done, const Form& /*form*/, DType /*dtype*/) { return done; }

Array computed(const Deferred::Sum& sum, const Form& form, DType dtype) {
  Array out = form.empty(dtype);
  form.device().run(kernels::Binary{kernels::BinaryOp::add, sum.a.view(), sum.b.view(), out.view()});
  return out;
}

Array computed(const Deferred::Normed& normed, const Form& form, DType dtype) {
  Array out = form.empty(dtype);
  normed.pass->run(out);
  return out;
}

Array computed(const Deferred::SwiGlu& swiglu, const Form& form, DType dtype) {
  Array out = form.empty(dtype);
  form.device().run(kernels::SwiGlu{swiglu.gate.view(), swiglu.up.view(), out.view()});
  return out;
}

Array computed(const Deferred::SwiGluGradient& gradient, const Form& form, DType /*dtype*/) {
  auto& [gate, up, grad, results] = *gradient.both;
  if (grad) {
    results = {form.empty(gate.dtype()), form.empty(up.dtype())};
    form.device().run(
        kernels::SwiGluGradient{gate.view(), up.view(), grad.view(), results[0].view(), results[1].view()});
    gate = up = grad = {};
  }
  return std::exchange(results.at(gradient.which), {});
}

Array computed(const Deferred::Gathered& gathered, const Form& form, DType /*dtype*/) {
  return mapped_rows(gathered.rows, gathered.map, form.device()).reshaped(form.box().extents);
}

View as_one_matrix(const Array& rows) { return rows.view({1, rows.shape()[0], rows.shape()[1]}); }

}  // namespace

void NormPass::run(const Array& out, const std::optional<kernels::Rope>& rope) {
  const Dims rows = shape();
  const auto* sum = pending<Deferred::Sum>(x);
  const Array in = sum != nullptr ? x.form().empty(x.dtype()) : x.local();
  kernels::RmsNorm kernel{in.view(rows), scale.view(), out ? out.view(rows) : View(), inverse_rms.view(), epsilon};
  if (sum != nullptr) kernel.sum = {sum->a.view(rows), sum->b.view(rows)};
  kernel.rope = rope;
  kernel.only_statistics = !out;
  x.device().run(kernel);
  if (sum != nullptr) x.deferred_work()->state = in;
  measured = true;
}

Array NormPass::measured_rows() {
  if (!measured) run({});
  return x.local().reshaped(shape());
}

Array Deferred::elements(const Form& form, DType dtype) {
  Array result = std::visit([&](const auto& work) { return computed(work, form, dtype); }, state);
  state = result;
  return result;
}

kernels::Encode encode_reading(const Value& x, const Dims& shape, bool in_gpu_kernel) {
  if (const auto* swiglu = pending<Deferred::SwiGlu>(x)) return {swiglu->gate.view(shape), swiglu->up.view(shape)};
  const bool keeps_rows = in_gpu_kernel && x.form().box().extents.back() == shape[2];
  if (const auto* normed = pending<Deferred::Normed>(x); normed != nullptr && keeps_rows) {
    NormPass& pass = *normed->pass;
    return {.x = as_one_matrix(pass.measured_rows()),
            .rows = kernels::Encode::Rows{.weights = pass.inverse_rms.view(), .column_weights = pass.scale.view()}};
  }
  if (const auto* gathered = pending<Deferred::Gathered>(x); gathered != nullptr && keeps_rows) {
    const RowMap& map = gathered->map;
    kernels::Encode::Rows rows{map.index.view(), map.divisor};
    if (map.weights) rows.weights = map.weights.view({map.weights.size()});
    return {.x = as_one_matrix(gathered->rows), .rows = rows};
  }
  return {x.local().view(shape), std::nullopt};
}

const Deferred::SwiGluGradient::Both* swiglu_gradients(const Value& of_gate, const Value& of_up) {
  const auto *first = pending<Deferred::SwiGluGradient>(of_gate), *second = pending<Deferred::SwiGluGradient>(of_up);
  if (first == nullptr || second == nullptr || first->both != second->both || first->which >= second->which)
    return nullptr;
  return first->both->grad ? first->both.get() : nullptr;
}

}  // namespace tessera::detail
