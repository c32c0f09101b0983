#include "tessera/tensor/dispatch.hpp"

#include <fmt/format.h>

#include "tensor/deferred.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/route.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {
namespace {

Form gradient_of(const Form& form) { return form.in(form.layout.gradient()); }

/// [tokens, k], and the tokens' elements as [tokens, width].
Dims assignments(const Route& route) {
  const std::int64_t k = route.choices().shape.back().size;
  return {route.places().size() / k, k};
}
Array by_token(const Array& local, const Route& route) {
  return local.reshaped({assignments(route)[0], local.shape().back()});
}

/// Sends each token to its experts, times its weight for that expert if there are weights.
Transfer start_outward(const Array& tokens, Route& route, const Array& weights = {}) {
  const Route::Counted& counted = route.counted();
  return route.choices().rank->communicator().all_to_all_rows(by_token(tokens, route), route.exchange_axes(),
                                                              counted.sent, counted.received,
                                                              {.index = counted.order,
                                                               .divisor = assignments(route)[1],
                                                               .weights = weights,
                                                               .places = counted.expert_rows,
                                                               .runs = counted.sent_runs});
}

/// Returns the experts' rows to the ranks of their tokens, where they lie in the order in which they were sent.
Transfer start_homeward(const Array& rows, Route& route) {
  const Route::Counted& counted = route.counted();
  return route.choices().rank->communicator().all_to_all_rows(
      rows, route.exchange_axes(), counted.received, counted.sent,
      {.index = counted.expert_rows, .runs = counted.received_runs});
}

/// A lazy value that waits for the rows that `start_outward` sends. Rows that stay on a GPU are deferred instead, so
/// that a recipe quantizes them straight from the tokens.
Value sent_to_experts(const Value& tokens, const Form& rows, Route& route, const Array& weights = {}) {
  if (tokens.device().preferences().gpu_fusions && tokens.rank().mesh().size_of(route.exchange_axes()) == 1) {
    return defer(
        rows, tokens.dtype(),
        Deferred::Gathered{by_token(tokens.local(), route), {route.counted().order, assignments(route)[1], weights}});
  }
  return Value::lazy(rows, tokens.dtype(),
                     [transfer = start_outward(tokens.local(), route, weights)]() mutable { return transfer.wait(); });
}

/// The same with e4m3 on the wire. A token is quantized once, however many experts it goes to.
Value sent_to_experts_as_fp8(const Value& tokens, const Form& rows, Route& route) {
  Device& device = tokens.device();
  const Array elements = by_token(tokens.local(), route);
  const Array scales = device.empty(DType::float32, {elements.shape()[0], 1});
  const Array codes = device.empty(DType::e4m3, elements.shape());
  const Dims as_matrix{1, elements.shape()[0], elements.shape()[1]};
  kernels::Encode encode{elements.view(as_matrix), std::nullopt};
  encode.targets.push_back({{codes.view(as_matrix), scales.view({1, as_matrix[1], 1}), ScaleBlock::per_row()}});
  device.run(encode);

  Transfer sending_codes = start_outward(codes, route);
  Transfer sending_scales = start_outward(scales, route);
  return Value::lazy(rows, tokens.dtype(), [rows, dtype = tokens.dtype(), sending_codes, sending_scales]() mutable {
    const Array row_codes = sending_codes.wait(), row_scales = sending_scales.wait();
    Array out = rows.empty(dtype);
    rows.device().run(
        kernels::Dequantize{{row_codes.view(), row_scales.view(), ScaleBlock::per_row()}, std::nullopt, out.view()});
    return out;
  });
}

/// A lazy value that waits for the rows that come home, and adds up each token's, weighted if there are weights.
Value summed_at_tokens(const std::shared_ptr<Transfer>& homeward, const Form& tokens, DType dtype,
                       const std::shared_ptr<Route>& route, const Array& weights = {}) {
  return Value::lazy(tokens, dtype, [homeward, tokens, dtype, route, weights] {
    const Array rows = homeward->wait();
    Array out = tokens.empty(dtype);
    tokens.device().run(kernels::SumRows{rows.view(), route->places().view(assignments(*route)),
                                         weights ? std::optional(weights.view(assignments(*route))) : std::nullopt,
                                         by_token(out, *route).view()});
    return out;
  });
}

/// The form of the tokens with a last dimension of `other`, in `layout`.
Form tokens_form(const Route& route, const Value& other, const Layout& layout) {
  Form form{route.choices().rank, layout, route.choices().shape};
  form.shape.back() = other.shape().back();
  return form;
}

/// `x` with its tokens split as the route's are, and no pending sum. In explicit mode it already is.
Layout beside_choices(const Layout& x, const Layout& choices) {
  Layout out = x.with_unreduced({}).without_axes(choices.splitting() | x.axes_of_all(leading(x)));
  for (const Name& dim : leading(choices)) out = out.with_axes(dim, choices.axes_of(dim));
  return out;
}

void require_same_tokens(std::string_view operation, const Value& x, const Route& route, bool and_last) {
  Shape expected = route.choices().shape;
  if (!and_last) expected.back() = x.shape().back();
  if (&x.rank() == route.choices().rank && x.shape() == expected) return;
  throw LayoutError(
      Fault::mismatched_extents,
      fmt::format("{} of [{}]: its shape {} does not go with the routing's choices {}.", operation,
                  to_string(x.layout()), to_string(sizes(x.shape())), to_string(sizes(route.choices().shape))));
}

}  // namespace

std::shared_ptr<Route> plan_dispatch(const Value& choices, const Layout& experts, std::int64_t count) {
  const Layout& layout = choices.layout();
  const Verdict verdict = rules::plan_dispatch(layout, experts);
  if (!curable(verdict)) require(verdict, "plan_dispatch", {&layout, &experts});
  require_fit("the experts", choices.rank().mesh(), experts, {count});
  if (count < 1 || choices.shape().back().size < 1)
    throw InputError("plan_dispatch: there must be an expert, and a choice for each token");
  const Layout placed =
      verdict ? layout.unmarked() : layout.unmarked().without_axes(experts.axes() | layout.axes_at(layout.rank() - 1));
  return std::make_shared<Route>(moved(choices, placed), Form{&choices.rank(), experts, {count}});
}

Value group_sizes(Route& route) { return {route.experts(), route.counted().sizes}; }

std::function<Value()> start_dispatch(const Value& operand, const std::shared_ptr<Route>& route,
                                      const DispatchOptions& options) {
  const Layout& choices = route->choices().layout;
  const Layout& experts = route->experts().layout;
  const Verdict verdict = rules::dispatch(operand.layout(), choices, experts);
  if (!curable(verdict)) require(verdict, "dispatch", {&operand.layout(), &choices, &experts});
  require_same_tokens("dispatch", operand, *route, false);
  // Where ranks pick their own experts' rows from the same tokens, each has a term of the tokens' gradient.
  const Axes picking = experts.splitting() - route->exchange_axes();
  const Layout tokens = beside_choices(operand.layout(), choices).without_axes(picking);
  const Value x = moved(operand, tokens.with_reduced(tokens.reduced() | picking));

  const Form rows{&x.rank(),
                  rules::dispatch(x.layout(), choices, experts).layout,
                  {ragged(route->counted().received_rows), x.shape().back()}};
  const Value placed = record(x, {&operand}, pass_on);
  return record_transfer(placed,
                         options.fp8 ? sent_to_experts_as_fp8(x, rows, *route) : sent_to_experts(x, rows, *route),
                         [route, form = gradient_of(x.form())](const Value& gradient) {
                           const auto homeward = std::make_shared<Transfer>(start_homeward(gradient.local(), *route));
                           return summed_at_tokens(homeward, form, gradient.dtype(), route);
                         });
}

std::function<Value()> start_combine(const Value& rows, const Value& weights, const std::shared_ptr<Route>& route) {
  const Layout& choices = route->choices().layout;
  const Layout& experts = route->experts().layout;
  const Verdict verdict = rules::combine(rows.layout(), weights.layout(), choices, experts);
  if (!curable(verdict)) require(verdict, "combine", {&rows.layout(), &weights.layout(), &choices});
  const Form tokens = tokens_form(
      *route, rows,
      require(rules::combine(rows.layout(), choices, choices, experts), "combine", {&rows.layout(), &choices}));
  require_same_tokens("combine", weights, *route, true);
  const Route::Counted& counted = route->counted();
  if (local_count(rows.form(), {rows.layout().names()[0]}) != counted.received_rows) {
    throw LayoutError(Fault::mismatched_extents,
                      fmt::format("combine of [{}]: these are not the {} rows that the routing gave this rank.",
                                  to_string(rows.layout()), counted.received_rows));
  }

  const auto homeward = std::make_shared<Transfer>(start_homeward(rows.local(), *route));
  const Layout in_use =
      choices.with_names(weights.layout().names()).with_reduced(tokens.layout.axes() - choices.axes());
  const Value placed = moved(weights, in_use);
  const Array factors = placed.local();
  const auto arrival = record_transfer(rows, summed_at_tokens(homeward, tokens, rows.dtype(), route, factors),
                                       [route, factors, form = gradient_of(rows.form())](const Value& gradient) {
                                         return sent_to_experts(gradient, form, *route, factors);
                                       });
  return [arrival, homeward, route, weights, dots_form = gradient_of(placed.form())] {
    Value sums = arrival();
    if (!is_recorded(weights)) return sums;
    // Only the weights' gradient needs the rows that came home. Its own node lets them go before the others set out.
    const auto rule = [route, dots_form, returned = homeward->wait()](const Value& gradient, const Inputs& inputs) {
      inputs.give(0, gradient);
      const Array dots = dots_form.empty(DType::float32);
      gradient.device().run(kernels::RowDots{by_token(gradient.local(), *route).view(), returned.view(),
                                             route->places().view(assignments(*route)),
                                             dots.view(assignments(*route))});
      inputs.give(1, {dots_form, dots});
    };
    return record(sums, {&sums, &weights}, rule);
  };
}

}  // namespace tessera::detail
