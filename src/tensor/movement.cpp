#include "tensor/movement.hpp"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "comm/shared_memory_collectives.hpp"

namespace tessera::detail {
namespace {

using Boxes = std::vector<Box>;
using Kind = ReshardStep::Kind;

/// The part `piece` of an array that holds `whole`.
View part_of(const Array& array, const Box& whole, Box piece) {
  for (std::size_t dim = 0; dim < piece.origin.size(); ++dim) piece.origin[dim] -= whole.origin[dim];
  return array.view(whole.extents).part(piece);
}

Communicator::Counts counts_of(const Boxes& pieces) {
  Communicator::Counts counts;
  for (const Box& piece : pieces) counts.push_back(element_count(piece.extents));
  return counts;
}

/// Each piece's place in a buffer that holds them one after another.
std::vector<View> places_in(const Array& buffer, const Boxes& pieces) {
  std::vector<View> places;
  std::int64_t next = 0;
  for (const Box& piece : pieces) {
    places.push_back(buffer.flat_part(next, element_count(piece.extents)).view(piece.extents));
    next += places.back().size();
  }
  return places;
}

/// Whether the pieces, one after another, are just the elements of `whole`, so that nothing needs copying.
bool in_memory_order(const Box& whole, const Boxes& pieces) {
  const Array layout_only(nullptr, DType::float32, whole.extents);
  std::int64_t next = 0;
  for (const Box& piece : pieces) {
    const View view = part_of(layout_only, whole, piece);
    if (view.size() > 0 && (view.offset != next || !view.contiguous())) return false;
    next += view.size();
  }
  return next == layout_only.size();
}

Array pack(Device& device, const Array& local, const Box& held, const Boxes& pieces) {
  if (in_memory_order(held, pieces)) return local;
  std::int64_t size = 0;
  for (const Box& piece : pieces) size += element_count(piece.extents);
  Array buffer = device.empty(local.dtype(), {size});
  const std::vector<View> places = places_in(buffer, pieces);
  for (std::size_t i = 0; i < pieces.size(); ++i) device.run(kernels::Copy{part_of(local, held, pieces[i]), places[i]});
  return buffer;
}

/// Two pieces are either apart or, if `may_repeat`, the same.
Array unpack(Device& device, const Array& buffer, const Box& wanted, const Boxes& pieces, bool may_repeat) {
  if (in_memory_order(wanted, pieces)) return buffer.reshaped(wanted.extents);
  const bool covered = !may_repeat && buffer.size() == element_count(wanted.extents);
  Array local = covered ? device.empty(buffer.dtype(), wanted.extents) : device.full(buffer.dtype(), wanted.extents, 0);
  const std::vector<View> places = places_in(buffer, pieces);
  std::vector<bool> done(pieces.size(), false);
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (done[i] || places[i].size() == 0) continue;
    std::vector<View> terms{places[i]};
    for (std::size_t other = i + 1; may_repeat && other < pieces.size(); ++other) {
      if (pieces[other] != pieces[i]) continue;
      terms.push_back(places[other]);
      done[other] = true;
    }
    combine(Reduction::sum, terms, places[i], device);
    device.run(kernels::Copy{places[i], part_of(local, wanted, pieces[i])});
  }
  return local;
}

Boxes of_group(Rank& rank, const Axes& group, const BoxOfRank& box) {
  Boxes boxes;
  for (const int member : rank.mesh().group(rank.index(), group)) boxes.push_back(box(member));
  return boxes;
}

Array run_local(const Form& from, const Layout& to, const Array& local) {
  const Box held = from.box();
  const Box wanted = from.in(to).box();
  const Axes newly_pending = to.unreduced() - from.layout.axes();
  const bool holds_the_term = from.rank->mesh().index_in_group(from.rank->index(), newly_pending) == 0;
  if (holds_the_term && held == wanted) return local;

  // A slice is copied even when it is contiguous, so that it does not keep the whole alive.
  const Box common = intersect(held, wanted);
  Device& device = from.device();
  Array result = holds_the_term && common == wanted ? device.empty(local.dtype(), wanted.extents)
                                                    : device.full(local.dtype(), wanted.extents, 0);
  if (holds_the_term) device.run(kernels::Copy{part_of(local, held, common), part_of(result, wanted, common)});
  return result;
}

/// The extents [before, members, part] of the array that `coarse` gives a rank, if `fine` is the same but for the
/// group cutting one dimension into equal parts. Those need one copy in all, however many members there are.
std::optional<Dims> equal_parts(const Form& coarse, const Layout& fine, const Axes& group) {
  const Mesh& mesh = coarse.rank->mesh();
  const std::size_t cut = fine.names().find(fine.dim_split_by(group[0]));
  for (std::size_t dim = 0; dim < fine.rank(); ++dim) {
    if (fine.axes_at(dim) != (coarse.layout.axes_at(dim) | (dim == cut ? group : Axes{}))) return std::nullopt;
  }
  if (cut == fine.rank() || coarse.shape[cut].size % mesh.size_of(fine.axes_at(cut)) != 0) return std::nullopt;
  const Dims extents = coarse.in(fine).box().extents;
  Dims parts{1, mesh.size_of(group), 1};
  for (std::size_t dim = 0; dim < extents.size(); ++dim) parts[dim < cut ? 0 : 2] *= extents[dim];
  return parts;
}

/// Elements of these three extents, with the first two exchanged.
Array regrouped(Device& device, const Array& array, const Dims& extents) {
  if (extents[0] == 1 || extents[1] == 1) return array;
  View from = array.view(extents);
  std::swap(from.shape[0], from.shape[1]);
  std::swap(from.strides[0], from.strides[1]);
  Array result = device.empty(array.dtype(), from.shape);
  device.run(kernels::Copy{from, result.view()});
  return result;
}

Arrival start_step(const Form& from, const ReshardStep& step, const Array& local) {
  Rank& rank = *from.rank;
  const BoxOfRank held = [&](int member) { return shard_of(rank.mesh(), member, from.layout, from.shape); };
  const BoxOfRank wanted = [&](int member) { return shard_of(rank.mesh(), member, step.result, from.shape); };
  switch (step.kind) {
    case Kind::local: return [result = run_local(from, step.result, local)] { return result; };
    case Kind::all_reduce:
      return [transfer = rank.communicator().all_reduce(local, step.group)]() mutable { return transfer.wait(); };
    case Kind::reduce_scatter: {
      if (const auto parts = equal_parts(from, step.result, step.group)) {
        return [transfer = rank.communicator().reduce_scatter(regrouped(rank.device(), local, *parts), step.group),
                extents = wanted(rank.index()).extents]() mutable { return transfer.wait().reshaped(extents); };
      }
      const Boxes pieces = of_group(rank, step.group, wanted);
      const Array buffer = pack(rank.device(), local, from.box(), pieces);
      return [transfer = rank.communicator().reduce_scatter(buffer, step.group, counts_of(pieces)),
              extents = wanted(rank.index()).extents]() mutable { return transfer.wait().reshaped(extents); };
    }
    case Kind::all_gather: {
      if (const auto parts = equal_parts(from.in(step.result), from.layout, step.group)) {
        return
            [transfer = rank.communicator().all_gather(local, step.group), &rank,
             extents = wanted(rank.index()).extents, arrived = Dims{(*parts)[1], (*parts)[0], (*parts)[2]}]() mutable {
              return regrouped(rank.device(), transfer.wait(), arrived).reshaped(extents);
            };
      }
      const Boxes pieces = of_group(rank, step.group, held);
      return
          [transfer = rank.communicator().all_gather(local, step.group, counts_of(pieces)), pieces, &rank,
           box = wanted(rank.index())]() mutable { return unpack(rank.device(), transfer.wait(), box, pieces, false); };
    }
    case Kind::all_to_all: break;
  }
  return start_exchange(rank, local, step.group, held, wanted);
}

}  // namespace

Layout effective(const Layout& layout, const Mesh& mesh) {
  return mesh.size() == 1 ? Layout(layout.names()) : layout.without_axes(layout.axes() - mesh.active_axes());
}

bool same_bytes(const Layout& a, const Layout& b, const Mesh& mesh) {
  return mesh.size() == 1 || a == b || effective(a, mesh).with_reduced({}) == effective(b, mesh).with_reduced({});
}

Arrival start_exchange(Rank& rank, const Array& local, const Axes& group, const BoxOfRank& held,
                       const BoxOfRank& wanted) {
  const Box own = held(rank.index());
  const Box box = wanted(rank.index());
  const Boxes sent = of_group(rank, group, [&](int member) { return intersect(own, wanted(member)); });
  const Boxes received = of_group(rank, group, [&](int member) { return intersect(held(member), box); });
  const Array buffer = pack(rank.device(), local, own, sent);
  return [transfer = rank.communicator().all_to_all(buffer, group, counts_of(sent), counts_of(received)), received, box,
          &rank]() mutable { return unpack(rank.device(), transfer.wait(), box, received, true); };
}

PreparedMove::PreparedMove(const Value& x, const Layout& to)
    : form(x.form().in(effective(x.layout(), x.rank().mesh()))) {
  const Layout target = effective(to, x.rank().mesh());
  for (std::size_t dim = 0; dim < to.rank(); ++dim) {
    if (!form.shape[dim].ragged || form.layout.axes_at(dim) == target.axes_at(dim)) continue;
    throw LayoutError(Fault::hidden_communication, "[" + to_string(x.layout()) + "] cannot move to [" + to_string(to) +
                                                       "], since '" + to_string(to.names()[dim]) +
                                                       "' is ragged. Combine the rows first.");
  }
  const ReshardPlan plan = plan_reshard(form.layout, target);
  form.layout = form.layout.with_reduced({});
  local = x.local();
  steps.assign(plan.begin(), plan.end());
  run_local_steps();
}

void PreparedMove::run_local_steps() {
  for (; !steps.empty() && steps[0].kind == Kind::local; steps.erase(steps.begin())) {
    local = run_local(form, steps[0].result, local);
    form.layout = steps[0].result;
  }
}

void PreparedMove::advance(Array result) {
  local = std::move(result);
  form.layout = steps.at(0).result;
  steps.erase(steps.begin());
  run_local_steps();
}

Arrival PreparedMove::start() const {
  if (steps.empty()) return [result = local] { return result; };
  PreparedMove rest = *this;
  rest.local = {};
  return [collective = start_step(form, steps[0], local), rest]() mutable {
    if (collective) rest.advance(std::exchange(collective, nullptr)());
    while (!rest.steps.empty()) rest.advance(start_step(rest.form, rest.steps[0], rest.local)());
    return rest.local;
  };
}

std::optional<Dims> PreparedMove::parts() const {
  const ReshardStep& step = steps.at(0);
  if (step.kind == Kind::reduce_scatter) return equal_parts(form, step.result, step.group);
  if (step.kind == Kind::all_gather) return equal_parts(form.in(step.result), form.layout, step.group);
  return std::nullopt;
}

Arrival start_move(const Value& x, const Layout& to) { return PreparedMove(x, to).start(); }

Value moved(const Value& x, const Layout& to) {
  if (x.layout() == to) return x.detached();
  const Form form{&x.rank(), to, x.shape()};
  const bool stays = same_bytes(x.layout(), to, x.rank().mesh());
  if (stays && x.deferred_work()) return Value::deferred(form, x.dtype(), x.deferred_work());
  if (stays && !x.is_lazy()) return {form, x.local()};
  const auto fetch = [x = x.detached(), to, stays] { return stays ? x.local() : start_move(x, to)(); };
  return x.is_lazy() ? Value::lazy(form, x.dtype(), fetch) : Value(form, fetch());
}

Value finish_maximum(const Value& x, const Axes& axes) {
  return {x.form().in(x.layout().without_axes(axes)),
          x.rank().communicator().all_reduce(x.local(), axes, Reduction::max).wait()};
}

}  // namespace tessera::detail
