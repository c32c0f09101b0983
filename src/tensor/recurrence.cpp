#include "tessera/tensor/recurrence.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/sequence.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

/// `operand`, split as `partner` is. A gradient that is computed locally for it is a term of the sum over the rest.
Value aligned_with(std::string_view operation, const Value& operand, const Value& partner) {
  const Layout layout = shared_with(partner.layout().select(operand.layout().names()), partner.layout());
  joined(operation, operand, partner, layout);
  return moved(operand, layout);
}

Value as_gradient_of(const Value& operand, const Array& local) {
  return {operand.form().in(operand.layout().gradient()), local};
}

/// The members of each key head become heads of their own.
View with_value_heads(const Array& local) {
  Dims shape = local.shape();
  shape[2] *= shape[3];
  shape.erase(3);
  return local.view(shape);
}

/// Runs `kernel` for some of its rows, from their state in the cache.
void continue_rows(kernels::CausalConvolution kernel, const CachedRows& rows, Device& device) {
  for (View* view : {&kernel.x, &kernel.out}) *view = part_for(rows, *view);
  kernel.window = cached_state(rows, device, {rows.count, kernel.weights.shape[1] - 1, kernel.x.shape[2]}).view();
  device.run(kernel);
}

void continue_rows(kernels::DeltaRule kernel, const CachedRows& rows, Device& device) {
  for (View* view : {&kernel.q, &kernel.k, &kernel.v, &kernel.log_decay, &kernel.beta, &kernel.out})
    *view = part_for(rows, *view);
  const Dims& heads = kernel.v.shape;
  kernel.state = cached_state(rows, device, {rows.count, heads[2], kernel.q.shape[3], heads[3]}).view();
  device.run(kernel);
}

}  // namespace

Value causal_convolution(const Value& operand, const Value& stored_weights, const RecurrenceOptions& options) {
  constexpr std::string_view name = "causal_convolution";
  const Layout& layout = operand.layout();
  const Verdict verdict = rules::causal_convolution(layout, stored_weights.layout());
  if (!curable(verdict)) require(verdict, name, {&layout, &stored_weights.layout()});
  const std::int64_t taps = stored_weights.shape().back().size;
  if (taps == 0) throw LayoutError(Fault::mismatched_extents, "causal_convolution: the weights have no taps.");
  if (options.cache != nullptr) require_cacheable(name, options.segments, {&operand, &stored_weights});
  const Value x = reshard(operand, layout.without_axes(layout.axes_at(1) | layout.unreduced()));
  const Value weights = aligned_with(name, stored_weights, x);

  const Dims extents = x.form().box().extents;
  const Dims flat{extents[0], extents[1], local_count(x.form(), names_between(layout, 2, layout.rank()))};
  const Array in = x.local(), factors = weights.local(), out = x.form().empty(x.dtype());
  const Array segments = local_segments(name, options.segments, x);
  const kernels::CausalConvolution forward{in.view(flat), factors.view({flat[2], taps}), out.view(flat),
                                           view_if_any(segments), std::nullopt};
  if (options.cache != nullptr) {
    for (const CachedRows& rows : next_cached_rows(*options.cache, x, out)) continue_rows(forward, rows, x.device());
    return {x.form(), out};
  }
  x.device().run(forward);

  const std::array viewed_by_forward{in, factors, segments};
  return record({x.form(), out}, {&x, &stored_weights},
                [forward, weights, viewed_by_forward](const Value& gradient, const Inputs& inputs) {
                  const Dims& shape = forward.x.shape;
                  const Array dx = gradient.form().empty(forward.x.dtype);
                  const Array dweights = weights.form().empty(DType::float32);
                  gradient.device().run(kernels::CausalConvolutionGradient{
                      forward, gradient.local().view(shape), dx.view(shape), dweights.view(forward.weights.shape)});
                  inputs.give(0, {gradient.form(), dx});
                  inputs.give(1, as_gradient_of(weights, dweights));
                });
}

Value delta_rule(const Value& q, const Value& k, const Value& values, const Value& log_decay, const Value& beta,
                 const RecurrenceOptions& options) {
  constexpr std::string_view name = "delta_rule";
  const Layout& layout = values.layout();
  const Verdict verdict = rules::delta_rule(q.layout(), k.layout(), layout, log_decay.layout(), beta.layout());
  if (!curable(verdict))
    require(verdict, name, {&q.layout(), &k.layout(), &layout, &log_decay.layout(), &beta.layout()});
  joined(name, q, k, q.layout());
  if (options.cache != nullptr) require_cacheable(name, options.segments, {&q, &k, &values, &log_decay, &beta});
  const Value v =
      reshard(values, layout.without_axes(layout.axes() - layout.axes_at(0) - layout.axes_at(2) - layout.reduced()));

  // The keys' width may have the name of the values' and another extent, so keys are aligned with a gate.
  const Value decays = aligned_with(name, log_decay, v);
  const std::array operands{aligned_with(name, q, decays), aligned_with(name, k, decays), v.detached(), decays,
                            aligned_with(name, beta, v)};
  const Array out = v.form().empty(v.dtype());
  const Array segments = local_segments(name, options.segments, v);
  const kernels::DeltaRule forward{.q = operands[0].local().view(),
                                   .k = operands[1].local().view(),
                                   .v = with_value_heads(v.local()),
                                   .log_decay = with_value_heads(operands[3].local()),
                                   .beta = with_value_heads(operands[4].local()),
                                   .out = with_value_heads(out),
                                   .segments = view_if_any(segments),
                                   .scale = 1 / std::sqrt(static_cast<float>(q.shape()[3].size))};
  if (options.cache != nullptr) {
    for (const CachedRows& rows : next_cached_rows(*options.cache, v, out)) continue_rows(forward, rows, v.device());
    return {v.form(), out};
  }
  v.device().run(forward);

  return record({v.form(), out}, {&q, &k, &v, &log_decay, &beta},
                [forward, operands, segments](const Value& gradient, const Inputs& inputs) {
                  std::array<Array, 5> terms;
                  for (std::size_t i = 0; i < terms.size(); ++i)
                    terms[i] = operands[i].form().empty(operands[i].dtype());
                  gradient.device().run(kernels::DeltaRuleGradient{
                      forward, with_value_heads(gradient.local()), terms[0].view(), terms[1].view(),
                      with_value_heads(terms[2]), with_value_heads(terms[3]), with_value_heads(terms[4])});
                  for (std::size_t i = 0; i < terms.size(); ++i) inputs.give(i, as_gradient_of(operands[i], terms[i]));
                });
}

}  // namespace tessera::detail
