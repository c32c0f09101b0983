// Tensors on their way between stages.

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "comm/stage_messages.hpp"
#include "tensor/tape.hpp"
#include "tessera/pipeline/chunks.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {

void require_boundary(const Form& form) {
  require_fit("a boundary", form.rank->mesh(), form.layout, form.shape);
  require(rules::boundary(form.layout, form.layout), "Boundary", {&form.layout});
  if (std::ranges::none_of(form.shape, &Extent::ragged)) return;
  throw LayoutError(Fault::mismatched_boundary,
                    fmt::format("[{}] is ragged, and the next stage cannot know its size. Combine the rows first.",
                                to_string(form.layout)));
}

Value at_boundary(const Value& x, const Form& boundary) {
  if (x.shape() == boundary.shape && std::ranges::none_of(x.shape(), &Extent::ragged))
    return reshard(x, boundary.layout);
  throw LayoutError(Fault::mismatched_boundary,
                    fmt::format("a stage hands on [{}] of the shape {}, and the next expects {}", to_string(x.layout()),
                                to_string(sizes(x.shape())), to_string(sizes(boundary.shape))));
}

StageLoss send_recorded(const Value& x, int stage) {
  Rank& rank = x.rank();
  send_to_stage(rank, x.local(), stage);
  const Value zero = full(Form{&rank}, DType::float32, 0);
  if (!rank.tape().recording) return {trusted, zero};
  // The other stage sends a gradient even if nothing here wants it.
  const auto receive = [form = x.form().in(x.layout().gradient()), dtype = x.dtype(), stage](const Value& /*one*/,
                                                                                             const Inputs& inputs) {
    inputs.give(0, {form, receive_from_stage(*form.rank, dtype, form.box().extents, stage).wait()});
  };
  const auto node = make_node(rank, Layout(), DType::float32, receive);
  node->inputs = {x.node()};
  return {trusted, zero.with_node(node)};
}

Value receive_recorded(const Form& form, DType dtype, int stage) {
  Rank& rank = *form.rank;
  Value x(form, receive_from_stage(rank, dtype, form.box().extents, stage).wait());
  if (!rank.tape().recording) return x;
  const auto send = [stage](const Value& gradient, const Inputs& /*none*/) {
    send_to_stage(gradient.rank(), gradient.local(), stage);
  };
  return x.with_node(make_node(rank, form.layout.gradient(), dtype, send));
}

StageLoss sum_over_stages(const StageLoss& own) {
  const Value term = reshard(own.untyped(), Layout());
  const Array sum = own.rank().communicator().all_reduce(term.local(), {Mesh::stage_axis}).wait();
  return {trusted, record(Value(term.form(), sum), {&term}, pass_on)};
}

Value from_last_stage(Rank& rank, const std::optional<Value>& x) {
  static_assert(std::is_trivially_copyable_v<Form>);
  const int last = rank.mesh().stages() - 1;
  if (x) {
    const StageParcel parcel{{reinterpret_cast<const char*>(&x->form()), sizeof(Form)}, x->local()};
    for (int stage = 0; stage < last; ++stage) send_parcel(rank, parcel, stage);
    return x->detached();
  }
  const StageParcel parcel = receive_parcel(rank, last);
  Form form;
  std::memcpy(static_cast<void*>(&form), parcel.note.data(), sizeof form);
  form.rank = &rank;
  return {form, parcel.array};
}

}  // namespace tessera::detail
