#include "tessera/tensor/choose.hpp"

#include <fmt/format.h>

#include "runtime/kernel_checks.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

View as_rows(const Array& local) {
  Dims rows = local.shape();
  rows.back() = 1;
  return local.view({element_count(rows), local.shape().back()});
}

/// `x` with its last dimension whole, and the index with its tokens split as those of `x` are.
std::pair<Value, Value> aligned(std::string_view operation, const Value& operand, const Value& index) {
  const Verdict verdict = rules::take_along(operand.layout(), index.layout());
  if (!curable(verdict)) require(verdict, operation, {&operand.layout(), &index.layout()});
  const Layout& layout = operand.layout();
  const Value x = reshard(operand, layout.with_axes(layout.names().back(), {}));
  joined(operation, x, index, {});
  return {x, moved(index, x.layout().unmarked().with_names(index.layout().names()))};
}

Form with_last(const Form& form, const Name& dim, const Extent& extent) {
  Form out = form;
  out.layout = require(rules::rename(form.layout, form.layout.names().back(), dim), "rename", {&form.layout});
  out.shape.back() = extent;
  return out;
}

}  // namespace

std::pair<Value, Value> top_k(const Value& operand, const Name& choice, std::int64_t k, const TopKOptions& options) {
  const Layout& layout = operand.layout();
  if (const Verdict verdict = rules::top_k(layout, choice); !curable(verdict)) require(verdict, "top_k", {&layout});
  const Value scores = moved(operand, layout.unmarked().with_axes(layout.names().back(), {}));
  const std::int64_t columns = scores.shape().back().size;
  require_choosable(k, columns, options.groups, options.kept_groups, options.scored_per_group);
  const Array bias = options.bias ? gather(options.bias->untyped()) : Array();
  if (bias && bias.shape() != Dims{columns}) {
    throw InputError(fmt::format("top_k: the bias has the shape {}, not [{}]", to_string(bias.shape()), columns));
  }

  const Form form = with_last(scores.form(), choice, k);
  const Form counted = scores.form().in(Layout({layout.names().back()}).with_unreduced(scores.layout().splitting()));
  const Array choices = form.empty(DType::int32);
  const Array counts = counted.empty(DType::int32);
  form.device().run(kernels::TopK{as_rows(scores.local()), bias ? std::optional(bias.view()) : std::nullopt,
                                  as_rows(choices), counts.view(), options.groups, options.kept_groups,
                                  options.groups > 1 ? options.scored_per_group : 1});
  return {Value(form, choices), Value(counted, counts)};
}

Value take_along(const Value& operand, const Value& unplaced) {
  const auto operands = aligned("take_along", operand, unplaced);
  const Value& x = operands.first;
  const Value& index = operands.second;
  const Form form = with_last(x.form(), index.layout().names().back(), index.shape().back());
  const Array taken = form.empty(x.dtype());
  x.device().run(kernels::TakeAlong{as_rows(x.local()), as_rows(index.local()), as_rows(taken)});
  return record(
      {form, taken}, {&x},
      [index, dim = x.layout().names().back(), extent = x.shape().back()](const Value& gradient, const Inputs& inputs) {
        inputs.give(0, put_along(gradient, index, dim, extent));
      });
}

Value put_along(const Value& operand, const Value& unplaced, const Name& dim, const Extent& extent) {
  const auto operands = aligned("put_along", operand, unplaced);
  const Value& x = operands.first;
  const Value& index = operands.second;
  if (x.layout().names() != index.layout().names())
    require(refuse_missing(x.layout().names().back()), "put_along", {&index.layout()});
  const Form form = with_last(x.form(), dim, extent);
  const Array whole = form.empty(x.dtype());
  x.device().run(kernels::TakeAlong{as_rows(whole), as_rows(index.local()), as_rows(x.local()), true});
  return record({form, whole}, {&x},
                [index](const Value& gradient, const Inputs& inputs) { inputs.give(0, take_along(gradient, index)); });
}

}  // namespace tessera::detail
