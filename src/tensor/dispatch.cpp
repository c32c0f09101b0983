#include "tessera/tensor/dispatch.hpp"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "comm/row_map.hpp"
#include "tensor/deferred.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/route.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera::detail {
namespace {

Form gradient_of(const Form& form) { return form.in(form.layout.gradient()); }

/// A lazy value that waits for `arrival`, which uses the route.
Value awaiting(const Form& form, DType dtype, const std::shared_ptr<Route>& route, Arrival arrival) {
  return Value::lazy(form, dtype, [route, extents = form.box().extents, wait = std::move(arrival)] {
    return wait().reshaped(extents);
  });
}

Arrival arrival_of(Transfer transfer) {
  return [transfer = std::move(transfer)]() mutable { return transfer.wait(); };
}

/// Rows that stay on a GPU are deferred, so that a recipe quantizes them straight from the tokens.
bool defers_rows(const Route& route) {
  const Rank& rank = *route.choices().rank;
  return route.choices().device().preferences().gpu_fusions && rank.mesh().size_of(route.exchange_axes()) == 1;
}

/// A lazy or deferred value for the rows of the last leg's tokens, times their weights if there are any.
Value sent_on_last_leg(const Value& tokens, const Form& rows, const std::shared_ptr<Route>& route,
                       const Array& weights = {}) {
  Leg& leg = route->to_experts();
  if (!defers_rows(*route))
    return awaiting(rows, tokens.dtype(), route, arrival_of(leg.start_outward(tokens.local(), weights)));
  return defer(
      rows, tokens.dtype(),
      Deferred::Gathered{leg.by_token(tokens.local()), {leg.counted().order, leg.places().shape()[1], weights}});
}

/// The same for the whole way. With fp8 on the wire, a token is quantized once, however many experts it goes to.
Value sent_to_experts(const Value& tokens, const Form& rows, const std::shared_ptr<Route>& route,
                      const DispatchOptions& options = {}) {
  if (!options.fp8 && defers_rows(*route)) return sent_on_last_leg(tokens, rows, route);
  if (!options.fp8) return awaiting(rows, tokens.dtype(), route, route->start_outward(tokens.local()));

  Device& device = tokens.device();
  const Array elements =
      (route->to_hosts() != nullptr ? *route->to_hosts() : route->to_experts()).by_token(tokens.local());
  const Array scales = device.empty(DType::float32, {elements.shape()[0], 1});
  const Array codes = device.empty(DType::e4m3, elements.shape());
  const Dims as_matrix{1, elements.shape()[0], elements.shape()[1]};
  kernels::Encode encode{elements.view(as_matrix), std::nullopt};
  encode.targets.push_back({{codes.view(as_matrix), scales.view({1, as_matrix[1], 1}), ScaleBlock::per_row()}});
  device.run(encode);

  const Arrival arriving_codes = route->start_outward(codes), arriving_scales = route->start_outward(scales);
  return awaiting(rows, tokens.dtype(), route, [rows, dtype = tokens.dtype(), arriving_codes, arriving_scales] {
    const Array row_codes = arriving_codes(), row_scales = arriving_scales();
    Array out = rows.empty(dtype);
    rows.device().run(
        kernels::Dequantize{{row_codes.view(), row_scales.view(), ScaleBlock::per_row()}, std::nullopt, out.view()});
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

/// `operand` where a dispatch takes its tokens from.
Value tokens_to_send(const Value& operand, const Route& route) {
  // Where ranks pick their own experts' rows from the same tokens, each has a term of the tokens' gradient.
  const Axes picking = route.experts().layout.splitting() - route.exchange_axes();
  const Layout tokens = beside_choices(operand.layout(), route.choices().layout).without_axes(picking);
  return moved(operand, tokens.with_reduced(tokens.reduced() | picking));
}

struct CombineForms {
  Form tokens;   ///< Of the result.
  Form weights;  ///< Where it takes them.
};

CombineForms checked_combine(const Value& rows, const Value& weights, Route& route) {
  const Layout& choices = route.choices().layout;
  const Layout& experts = route.experts().layout;
  const Verdict verdict = rules::combine(rows.layout(), weights.layout(), choices, experts);
  if (!curable(verdict)) require(verdict, "combine", {&rows.layout(), &weights.layout(), &choices});
  const Form tokens = tokens_form(
      route, rows,
      require(rules::combine(rows.layout(), choices, choices, experts), "combine", {&rows.layout(), &choices}));
  require_same_tokens("combine", weights, route, true);
  const std::int64_t received = route.to_experts().counted().received_rows;
  if (local_count(rows.form(), {rows.layout().names()[0]}) != received) {
    throw LayoutError(Fault::mismatched_extents,
                      fmt::format("combine of [{}]: these are not the {} rows that the routing gave this rank.",
                                  to_string(rows.layout()), received));
  }
  const Layout in_use =
      choices.with_names(weights.layout().names()).with_reduced(tokens.layout.axes() - choices.axes());
  return {tokens, weights.form().in(in_use)};
}

/// The last leg of a combine, whose tokens and weights have these forms.
std::function<Value()> start_weighted_sums(const Value& rows, const Value& weights, const CombineForms& forms,
                                           const std::shared_ptr<Route>& route) {
  Leg& leg = route->to_experts();
  const auto homeward = std::make_shared<Transfer>(leg.start_homeward(rows.local()));
  const Array factors = moved(weights, forms.weights.layout).local();
  const auto arrival =
      record_transfer(rows,
                      awaiting(forms.tokens, rows.dtype(), route,
                               [&leg, homeward, factors] { return leg.summed(homeward->wait(), factors); }),
                      [route, factors, form = gradient_of(rows.form())](const Value& gradient) {
                        return sent_on_last_leg(gradient, form, route, factors);
                      });
  return [arrival, homeward, route, weights, dots_form = gradient_of(forms.weights)] {
    Value sums = arrival();
    if (!is_recorded(weights)) return sums;
    // Only the weights' gradient needs the rows that came home. Its own node lets them go before the others set out.
    const auto rule = [route, dots_form, returned = homeward->wait()](const Value& gradient, const Inputs& inputs) {
      inputs.give(0, gradient);
      const Leg& last = route->to_experts();
      const Array dots = dots_form.empty(DType::float32);
      gradient.device().run(kernels::RowDots{last.by_token(gradient.local()).view(), returned.view(),
                                             last.places().view(), dots.view(last.places().shape())});
      inputs.give(1, {dots_form, dots});
    };
    return record(sums, {&sums, &weights}, rule);
  };
}

/// Records the leg between hosts in either direction. Each is the other's gradient.
std::function<Value()> start_between_hosts(const Value& x, const Form& to, const std::shared_ptr<Route>& route,
                                           bool outward) {
  const auto start = [route](const Value& from, const Form& form, bool is_outward) {
    Leg& leg = *route->to_hosts();
    if (is_outward) return awaiting(form, from.dtype(), route, arrival_of(leg.start_outward(from.local())));
    return awaiting(form, from.dtype(), route,
                    [&leg, home = leg.start_homeward(from.local())]() mutable { return leg.summed(home.wait()); });
  };
  return record_transfer(x, start(x, to, outward),
                         [start, outward, back = gradient_of(x.form())](const Value& gradient) {
                           return start(gradient, back, !outward);
                         });
}

Array counting_to(Device& device, std::int64_t count) {
  if (!device.holds_values()) return device.empty(DType::int32, {count});
  std::vector<std::int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return device.upload<std::int32_t>(numbers, {count});
}

/// The backward rule of a combine's weighting, at the experts. Its inputs are their results and the weights, and
/// `gradient` has the gradient of each row's token.
void weigh_at_experts(const Value& gradient, const Array& results, const Array& row_weights, const Form& dots_form,
                      Route& route, const Inputs& inputs) {
  Device& device = gradient.device();
  const Array rows = gradient.local(), each = counting_to(device, rows.shape()[0]);
  if (inputs.wants(1)) {
    const Array dots = device.empty(DType::float32, {each.size(), 1});
    device.run(kernels::RowDots{rows.view(), results.view(), each.view(dots.shape()), dots.view()});
    inputs.give(1, {dots_form, route.assignments_home(dots).reshaped(dots_form.box().extents)});
  }
  inputs.give(0, {gradient.form(), mapped_rows(rows, {.index = each, .weights = row_weights}, device)});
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
  return std::make_shared<Route>(moved(choices, placed), Form{&choices.rank(), experts, {count}}, Route::Legs::by_host);
}

Value group_sizes(Route& route) { return {route.experts(), route.to_experts().counted().sizes}; }

std::function<Value()> start_dispatch(const Value& operand, const std::shared_ptr<Route>& route,
                                      const DispatchOptions& options) {
  const Layout& choices = route->choices().layout;
  const Layout& experts = route->experts().layout;
  const Verdict verdict = rules::dispatch(operand.layout(), choices, experts);
  if (!curable(verdict)) require(verdict, "dispatch", {&operand.layout(), &choices, &experts});
  require_same_tokens("dispatch", operand, *route, false);
  const Value x = tokens_to_send(operand, *route);
  const Form rows{&x.rank(),
                  rules::dispatch(x.layout(), choices, experts).layout,
                  {ragged(route->to_experts().counted().received_rows), x.shape().back()}};
  const Value placed = record(x, {&operand}, pass_on);
  return record_transfer(
      placed, sent_to_experts(x, rows, route, options), [route, form = gradient_of(x.form())](const Value& gradient) {
        return awaiting(form, gradient.dtype(), route, route->start_summing_homeward(gradient.local()));
      });
}

std::function<Value()> start_combine(const Value& rows, const Value& weights, const std::shared_ptr<Route>& route) {
  const CombineForms forms = checked_combine(rows, weights, *route);
  if (route->to_hosts() == nullptr) return start_weighted_sums(rows, weights, forms, route);

  // The weights go to the ranks that relay the tokens, which add up their hosts' results.
  const Extent relayed = ragged(route->to_hosts()->counted().received_rows);
  const Layout of_weights = Layout().with_dim("rows", rows.layout().axes_at(0)).with_dim("choice");
  const CombineForms at_relay{
      {&rows.rank(), rows.layout(), {relayed, rows.shape().back()}},
      {&rows.rank(), of_weights.with_marks_of(forms.weights.layout), {relayed, weights.shape().back()}}};
  const Value placed = record(moved(weights, forms.weights.layout), {&weights}, pass_on);
  const Value relayed_weights = start_between_hosts(placed, at_relay.weights, route, /*outward=*/true)();
  return start_between_hosts(start_weighted_sums(rows, relayed_weights, at_relay, route)(), forms.tokens, route,
                             /*outward=*/false);
}

std::function<Value()> start_recomputed_combine(const std::function<Value(const Value&)>& experts, const Value& x,
                                                const Value& rows, const Value& weights,
                                                const std::shared_ptr<Route>& route, const DispatchOptions& options) {
  if (!rows.rank().tape().recording) return start_combine(experts(rows), weights, route);
  // What the experts' next run takes. For the first, the rows are here. For the second, they are sent again.
  struct Supply {
    std::optional<Value> rows;
    Arrival weights{};
  };
  const auto supply = std::make_shared<Supply>(Supply{rows.detached()});
  const auto run = [experts, supply, route](std::span<const Value> inputs) {
    Value arrived = std::exchange(supply->rows, std::nullopt).value();
    if (arrived.is_lazy()) arrived = Value(arrived.form(), arrived.local());
    const Value results = experts(record(arrived, {&inputs[0]}, pass_on));
    return record(results, {&results, &inputs[1]},
                  [supply, route, elements = results.local(),
                   dots_form = gradient_of(checked_combine(results, inputs[1], *route).weights)](const Value& gradient,
                                                                                                 const Inputs& to) {
                    weigh_at_experts(gradient, elements, std::exchange(supply->weights, nullptr)(), dots_form, *route,
                                     to);
                  });
  };
  const Value without_elements = Value::lazy(rows.form(), rows.dtype(), [] { return Array(); }).with_node(rows.node());
  const Value results = remat(run, {without_elements, weights});

  const CombineForms forms = checked_combine(results, weights, *route);
  const Value placed = moved(weights, forms.weights.layout);
  const auto sums = start_combine(results.detached(), placed, route);
  return record_transfer(results, awaiting(forms.tokens, results.dtype(), route, [sums] { return sums().local(); }),
                         [supply, route, options, placed, tokens = x.detached(), rows_form = rows.form(),
                          form = gradient_of(results.form())](const Value& gradient) {
                           supply->weights = route->start_assignments_outward(placed.local());
                           supply->rows = sent_to_experts(tokens_to_send(tokens, *route), rows_form, route, options);
                           return sent_to_experts(gradient, form, route);
                         });
}

}  // namespace tessera::detail
