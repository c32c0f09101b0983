#pragma once
// The steps from one layout to another. Data shrinks as early as it can, and grows as late.

#include <cstdint>

#include "tessera/layout/layout.hpp"

namespace tessera::detail {

struct ReshardStep {
  enum class Kind : std::uint8_t {
    local,  ///< Slices, pads with zeros, or keeps a replicated value on the first rank alone.
    all_reduce,
    reduce_scatter,
    all_gather,
    all_to_all,  ///< Each rank gets just what it is to hold, and adds up the terms of a pending sum.
  };

  Kind kind = Kind::local;
  Axes group;     ///< The axes along which ranks take part.
  Layout result;  ///< Without the reduced mark, which changes no bytes.
};

using ReshardPlan = FixedList<ReshardStep, Axes::capacity + 3>;

/// Splits each dimension of `now` further, by the axes that `to` has next for it, as long as their role is `from`.
constexpr Axes extend_toward(Layout& now, const Layout& to, Role from) {
  Axes moved;
  for (const Name& dim : to.names()) {
    const Axes wanted = to.axes_of(dim);
    Axes held = now.axes_of(dim);
    if (!wanted.starts_with(held)) continue;
    while (held.size() < wanted.size() && now.role(wanted[held.size()]) == from) {
      moved.push_back(wanted[held.size()]);
      held.push_back(moved.back());
    }
    now = now.with_unreduced(now.unreduced() - moved).with_axes(dim, held);
  }
  return moved;
}

/// Adds the one collective, if any, that takes away the axes that split a dimension of `now` but not of `to`.
constexpr void plan_departures(ReshardPlan& plan, Layout& now, const Layout& to) {
  Axes leaving;
  bool only_gathers = true;
  for (const Name& dim : to.names()) {
    const Axes held = now.axes_of(dim);
    const Axes wanted = to.axes_of(dim);
    std::size_t shared = 0;
    while (shared < held.size() && shared < wanted.size() && held[shared] == wanted[shared]) ++shared;
    only_gathers = only_gathers && shared == wanted.size();
    bool gathering = false;
    for (std::size_t i = shared; i < held.size(); ++i) {
      leaving.push_back(held[i]);
      // An axis that becomes a pending sum needs only zeros. A gather can pass it by only if it is more major.
      const bool padded = to.role(held[i]) == Role::unreduced;
      only_gathers = only_gathers && !(padded && gathering);
      gathering = gathering || !padded;
    }
  }
  const Axes group = (leaving - to.unreduced()) | (now.unreduced() - to.unreduced());
  if (group.empty()) return;
  now = only_gathers ? now.without_axes(group) : to.with_unreduced((now.unreduced() | leaving) & to.unreduced());
  plan.push_back({only_gathers ? ReshardStep::Kind::all_gather : ReshardStep::Kind::all_to_all, group, now});
}

/// The steps between two layouts with the same dimensions. The caller has dropped the axes of size 1.
constexpr ReshardPlan plan_reshard(const Layout& from, const Layout& target) {
  using Kind = ReshardStep::Kind;
  const Layout to = target.with_reduced({});
  Layout now = from.with_reduced({});
  ReshardPlan plan;
  while (true) {
    if (!extend_toward(now, to, Role::replicated).empty()) plan.push_back({Kind::local, {}, now});
    const Axes scattered = extend_toward(now, to, Role::unreduced);
    if (scattered.empty()) break;
    plan.push_back({Kind::reduce_scatter, scattered, now});
  }
  if (const Axes finished = now.unreduced() - to.axes(); !finished.empty()) {
    now = now.without_axes(finished);
    plan.push_back({Kind::all_reduce, finished, now});
  }
  plan_departures(plan, now, to);
  if (now != to) plan.push_back({Kind::local, {}, to});
  return plan;
}

}  // namespace tessera::detail
