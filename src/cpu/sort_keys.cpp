// A counting sort on one thread: each key stands for a row that takes a thousand times as long to move.

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/indices.hpp"
#include "cpu/kernels.hpp"

namespace tessera::detail::cpu {

void run(const kernels::SortKeys& kernel, const Context& /*context*/) {
  const auto keys = checked_indices(kernel.keys, {IndexUse::sort_key, 0, kernel.key_limit});
  const auto order = indices_in(kernel.order), places = indices_in(kernel.places), counts = indices_in(kernel.counts);
  const auto in_range = [&](std::int32_t key) {
    return key >= kernel.first_key && key - kernel.first_key < std::ssize(counts);
  };
  std::ranges::fill(counts, 0);
  for (const std::int32_t key : keys) {
    if (in_range(key)) ++counts[key - kernel.first_key];
  }
  std::vector<std::int32_t> next_place(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), next_place.begin(), 0);
  std::ranges::fill(order, nowhere);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    places[i] = in_range(keys[i]) ? next_place[keys[i] - kernel.first_key]++ : nowhere;
    if (places[i] != nowhere) order[places[i]] = static_cast<std::int32_t>(i);
  }
}

void run(const kernels::DistinctGroups& kernel, const Context& /*context*/) {
  const auto choices = indices_in(kernel.choices), out = indices_in(kernel.out);
  for (std::int64_t i = 0; i < std::ssize(choices); ++i) {
    const std::int64_t group = std::clamp<std::int64_t>(choices[i] / kernel.group_size, 0, kernel.groups - 1);
    const bool repeats = std::count(out.begin() + (i - i % kernel.choices.shape[1]), out.begin() + i, group) > 0;
    out[i] = static_cast<std::int32_t>(repeats ? kernel.groups : group);
  }
}

void run(const kernels::PlaceRuns& kernel, const Context& /*context*/) {
  const auto counts = indices_in(kernel.counts);
  std::vector<std::int32_t> next_place(kernel.counts.shape[1]);
  for (std::size_t run = 0; run < counts.size(); ++run) next_place[run % next_place.size()] += counts[run];
  std::exclusive_scan(next_place.begin(), next_place.end(), next_place.begin(), 0);
  auto place = indices_in(kernel.places).begin();
  for (std::size_t run = 0; run < counts.size(); ++run)
    place = std::generate_n(place, counts[run], [&row = next_place[run % next_place.size()]] { return row++; });
}

}  // namespace tessera::detail::cpu
