#pragma once
// Catch2's assertions are not for other threads, so ranks return what they found, and tests check it afterwards.

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <vector>

#include "tessera/runtime/launch.hpp"

namespace tessera::test {

/// What `program` returns on each rank of `mesh`.
template <class Program>
auto on_each_rank(const Mesh& mesh, const Program& program) {
  struct Slot {
    std::invoke_result_t<const Program&, Rank&> result{};
  };
  std::vector<Slot> slots(mesh.size());
  launch(mesh, {.threads = 1, .deadline = Deadline(120)},
         [&](Rank& rank) { slots[rank.index()].result = program(rank); });
  std::vector<decltype(Slot::result)> results;
  results.reserve(slots.size());
  for (Slot& slot : slots) results.push_back(std::move(slot.result));
  return results;
}

template <class Program>
auto on_first_rank(const Mesh& mesh, const Program& program) {
  return std::invoke_result_t<const Program&, Rank&>(on_each_rank(mesh, program)[0]);
}

/// The largest absolute difference. It is infinite if the sizes differ or a value is NaN.
inline double largest_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (actual.size() != expected.size()) return infinity;
  double largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = actual[i] == expected[i] ? 0 : std::abs(double{actual[i]} - expected[i]);
    largest = std::isnan(error) ? infinity : std::max(largest, error);
  }
  return largest;
}

inline double largest_magnitude(const std::vector<float>& values) {
  return largest_error(values, std::vector<float>(values.size(), 0));
}

/// How many collectives of a kind this rank has started over axes that include `axis`.
inline std::int64_t calls(Rank& rank, Collective kind, const Name& axis) {
  std::int64_t count = 0;
  for (const Traffic& entry : rank.communicator().traffic())
    count += entry.kind == kind && entry.axes.contains(axis) ? entry.calls : 0;
  return count;
}

}  // namespace tessera::test
