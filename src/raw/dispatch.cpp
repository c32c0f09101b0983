#include "tessera/raw/dispatch.hpp"

#include <limits>

#include "raw/call.hpp"
#include "tensor/route.hpp"

namespace tessera::raw {
namespace {

using detail::ContiguousOutput;
using detail::Leg;
using detail::RawCall;
using detail::Route;
using detail::View;

/// [tokens, k]
Dims choices_shape(const Route& route) { return sizes(route.choices().shape); }

Device& device_of(const DispatchPlan& plan) { return plan.route()->choices().device(); }

std::optional<View> view_if_present(const Array& array, const Dims& shape) {
  return array ? std::optional(array.view(shape)) : std::nullopt;
}

void require_known_experts(const RawCall& call, const Array& choices, std::int64_t experts) {
  const std::int32_t* chosen = choices.data<std::int32_t>();
  for (std::int64_t i = 0; i < choices.size(); ++i) {
    if (chosen[i] >= 0 && chosen[i] < experts) continue;
    call.refuse("token {} chooses expert {}, which is outside [0, {})", i / choices.shape()[1], chosen[i], experts);
  }
}

/// Checks the shapes of the two ends of a transfer.
void require_fitting(const RawCall& call, const DispatchPlan& plan, const Dims& rows, std::string_view tokens_name,
                     const Dims& tokens) {
  call.require_rank("rows", rows, 2, "[rows, width]");
  call.require_shape(tokens_name, tokens, {choices_shape(*plan.route())[0], rows[1]},
                     "the plan's tokens by the width of the rows");
  if (rows[0] < plan.rows())
    call.refuse("rows has {} rows, but the plan gives this rank {}: see plan.rows()", rows[0], plan.rows());
}

Array checked_weights(RawCall& call, const DispatchPlan& plan, const std::optional<ConstBuffer>& weights) {
  if (!weights) return {};
  call.require_shape("weights", weights->shape, choices_shape(*plan.route()), "that of the plan's choices");
  return detail::contiguous_input(device_of(plan), call.input("weights", *weights, detail::only_float32));
}

/// Returns the experts' rows to the ranks of their tokens, where they lie in the order in which they were sent.
Transfer send_home(const DispatchPlan& plan, const View& rows) {
  return plan.route()->to_experts().start_homeward(
      detail::contiguous_input(device_of(plan), rows.slice(0, 0, plan.rows())));
}

}  // namespace

DispatchPlan::DispatchPlan(Rank& rank, const ConstBuffer& choices, std::int64_t experts, const Axes& axes) {
  Device& device = rank.device();
  RawCall call("DispatchPlan", device);
  call.require_rank("choices", choices.shape, 2, "[tokens, k]");
  const Array keys = detail::contiguous_input(device, call.input("choices", choices, detail::only_int32));
  if (choices.shape[1] < 1) call.refuse("choices is {}, but each token needs an expert", to_string(choices.shape));
  if ((Axes{} | axes) != axes) call.refuse("an axis is named twice in {}", to_string(axes));
  const int members = rank.mesh().size_of(axes);
  if (experts < 1 || experts > std::numeric_limits<std::int32_t>::max() || experts % members != 0)
    call.refuse("{} experts cannot be divided equally among the {} ranks along {}", experts, members, to_string(axes));
  if (device.holds_values() && !device.cuda_stream()) require_known_experts(call, keys, experts);

  const detail::Form tokens{
      &rank, Layout().with_dim("tokens", axes).with_dim("k"), {ragged(choices.shape[0]), choices.shape[1]}};
  route_ =
      std::make_shared<Route>(detail::Value(tokens, keys),
                              detail::Form{&rank, Layout().with_dim("experts", axes), {experts}}, Route::Legs::one);
  const Leg::Counted& counted = route_->to_experts().counted();
  rows_ = counted.received_rows;
  const std::int32_t* known = counted.sizes.host_copy();
  const std::vector<std::int32_t> sizes = known != nullptr ? std::vector(known, known + counted.sizes.size())
                                                           : device.download<std::int32_t>(counted.sizes);
  group_sizes_.assign(sizes.begin(), sizes.end());
}

InFlight start_dispatch(const DispatchPlan& plan, const ConstBuffer& tokens, const Buffer& rows,
                        const std::optional<ConstBuffer>& weights) {
  using detail::kernels::GatherRows;
  Route& route = *plan.route();
  Device& device = device_of(plan);
  RawCall call("dispatch", device);
  require_fitting(call, plan, rows.shape, "tokens", tokens.shape);
  const View from = call.input("tokens", tokens, weights ? detail::RawTypes(detail::real_types) : detail::RawTypes());
  const Array factors = checked_weights(call, plan, weights);
  const ContiguousOutput room(device, call.output("rows", rows, {&tokens.dtype, 1}).slice(0, 0, plan.rows()));

  const Leg::Counted& counted = route.to_experts().counted();
  const Array source = detail::contiguous_input(device, from);
  const std::int64_t k = choices_shape(route)[1];
  if (counted.sent.size() == 1) {
    device.run(
        GatherRows{source.view(), counted.order.view(), view_if_present(factors, {counted.sent_rows}), room.view(), k});
    room.deliver();
    return InFlight(nullptr);
  }
  // Arrivals are sorted by expert on their way into the caller's buffer.
  Transfer transfer = route.choices().rank->communicator().all_to_all_rows(
      source, route.exchange_axes(), counted.sent, counted.received,
      {.index = counted.order, .divisor = k, .weights = factors, .runs = counted.sent_runs});
  return InFlight([&device, transfer, room, places = counted.expert_rows]() mutable {
    const Array arrived = transfer.wait();
    device.run(GatherRows{arrived.view(), std::nullopt, std::nullopt, room.view(), 1,
                          view_if_present(places, {arrived.shape()[0]})});
    room.deliver();
  });
}

InFlight start_combine(const DispatchPlan& plan, const ConstBuffer& rows, const Buffer& tokens,
                       const std::optional<ConstBuffer>& weights) {
  RawCall call("combine", device_of(plan));
  require_fitting(call, plan, rows.shape, "tokens", tokens.shape);
  const View from = call.input("rows", rows, detail::real_types);
  const Array factors = checked_weights(call, plan, weights);
  const ContiguousOutput room(device_of(plan), call.output("tokens", tokens, detail::real_types));
  return InFlight([route = plan.route(), transfer = send_home(plan, from), factors, room]() mutable {
    const Array returned = transfer.wait();
    const Dims shape = choices_shape(*route);
    route->choices().device().run(detail::kernels::SumRows{returned.view(), route->to_experts().places().view(),
                                                           view_if_present(factors, shape), room.view()});
    room.deliver();
  });
}

void dispatch(const DispatchPlan& plan, const ConstBuffer& tokens, const Buffer& rows,
              const std::optional<ConstBuffer>& weights) {
  start_dispatch(plan, tokens, rows, weights).wait();
}

void combine(const DispatchPlan& plan, const ConstBuffer& rows, const Buffer& tokens,
             const std::optional<ConstBuffer>& weights) {
  start_combine(plan, rows, tokens, weights).wait();
}

void combine_wgrad(const DispatchPlan& plan, const ConstBuffer& rows, const ConstBuffer& tokens_gradient,
                   const Buffer& out) {
  Device& device = device_of(plan);
  const Dims shape = choices_shape(*plan.route());
  RawCall call("combine_wgrad", device);
  require_fitting(call, plan, rows.shape, "tokens_gradient", tokens_gradient.shape);
  const View from = call.input("rows", rows, detail::real_types);
  const Array gradient =
      detail::contiguous_input(device, call.input("tokens_gradient", tokens_gradient, detail::real_types));
  call.require_shape("out", out.shape, shape, "that of the plan's choices");
  const ContiguousOutput room(device, call.output("out", out, detail::only_float32));
  const Array returned = send_home(plan, from).wait();
  device.run(detail::kernels::RowDots{gradient.view(), returned.view(), plan.route()->to_experts().places().view(),
                                      room.view()});
  room.deliver();
}

}  // namespace tessera::raw
