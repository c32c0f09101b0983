#include "plan/extrapolation.hpp"

#include <algorithm>
#include <tuple>

namespace tessera::detail {
namespace {

/// The entry of `entries` with the key of `like`, or an empty one.
template <class Entry, class Key>
Entry counterpart(const std::vector<Entry>& entries, const Entry& like, const Key& key_of) {
  const auto found = std::ranges::find(entries, key_of(like), key_of);
  return found == entries.end() ? Entry() : *found;
}

}  // namespace

Plan extrapolate(const Plan& shorter, const Plan& longer, std::int64_t repeats) {
  const auto extend = [repeats]<class Number>(Number& far, Number near) {
    far = near + (far - near) * static_cast<Number>(repeats);
  };
  Plan plan = longer;
  plan.tensors = std::vector<PlannedTensor>();
  plan.extrapolated = true;
  extend(plan.parameters, shorter.parameters);
  extend(plan.seconds, shorter.seconds);
  for (const auto kind : {&PlannedMemory::weights, &PlannedMemory::working_copies, &PlannedMemory::gradients,
                          &PlannedMemory::optimizer, &PlannedMemory::activations})
    extend(plan.memory.*kind, shorter.memory.*kind);
  for (Traffic& traffic : plan.collectives) {
    const Traffic near = counterpart(shorter.collectives, traffic, [](const Traffic& entry) {
      return std::tuple(entry.kind, entry.axes, entry.dtype);
    });
    extend(traffic.calls, near.calls);
    extend(traffic.bytes, near.bytes);
  }
  for (PlannedKernel& kernel : plan.kernels) {
    const PlannedKernel near =
        counterpart(shorter.kernels, kernel, [](const PlannedKernel& entry) { return entry.name; });
    extend(kernel.calls, near.calls);
    extend(kernel.flops, near.flops);
    extend(kernel.seconds, near.seconds);
  }
  std::ranges::stable_sort(plan.kernels, std::greater(), &PlannedKernel::seconds);
  return plan;
}

}  // namespace tessera::detail
