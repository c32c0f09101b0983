// Chooses each token's experts, and sorts the choices. Only integers are added atomically, so both repeat.

#include "cuda/kernels/faults.cuh"
#include "runtime/top_k_key.hpp"

namespace tessera::detail::cuda {
namespace {

constexpr TopKKey above_all = ~TopKKey{0};

/// One row's scores with their bias.
struct Scores {
  Floats scores;
  const float* bias;
  std::int64_t columns;

  __device__ __forceinline__ float at(std::int64_t row, std::int64_t column) const {
    return scores[row * columns + column] + (bias != nullptr ? bias[column] : 0);
  }
};

/// The best of `key_of(0..count)` that is worse than `ceiling`.
template <class Of>
__device__ __forceinline__ TopKKey best_below(const Team& team, std::int64_t count, TopKKey ceiling, const Of& key_of) {
  TopKKey best = 0;
  for (std::int64_t i = team.member; i < count; i += team.size) {
    const TopKKey entry = key_of(i);
    if (entry < ceiling && entry > best) best = entry;
  }
  return team.reduce(best, Larger());
}

void rank_groups(const kernels::TopK& kernel, Scores scores, TopKKey* keys, const Context& context) {
  const std::int64_t groups = kernel.groups, size = scores.columns / groups;
  const std::int64_t scored = std::min(kernel.scored_per_group, size);
  for_each_index(context, kernel.scores.shape[0] * groups, [=] __device__(std::int64_t item) {
    const std::int64_t row = item / groups, first = item % groups * size;
    TopKKey winner = above_all;
    float sum = 0;
    for (std::int64_t place = 0; place < scored; ++place) {
      winner =
          best_below(Team(), size, winner, [&](std::int64_t i) { return top_k_key(scores.at(row, first + i), i); });
      sum += scores.at(row, first + index_of(winner));
    }
    keys[item] = top_k_key(sum, item % groups);
  });
}

}  // namespace

void run(const kernels::TopK& kernel, const Context& context) {
  require_enough_columns(kernel);
  run(kernels::Fill{kernel.counts, 0}, context);
  if (kernel.choices.size() == 0) return;
  const std::int64_t rows = kernel.scores.shape[0], columns = kernel.scores.shape[1], k = kernel.choices.shape[1];
  const std::int64_t groups = kernel.groups, kept = kernel.kept_groups;
  const auto size = static_cast<std::uint32_t>(columns / groups);
  const Scores scores{kernel.scores, kernel.bias ? kernel.bias->data<float>() : nullptr, columns};
  const Array room = context.device.empty(DType::int32, {kept < groups ? rows : 0, groups, 2});
  TopKKey* of_groups = room.view().data<TopKKey>();
  if (kept < groups) rank_groups(kernel, scores, of_groups, context);

  auto* choices = kernel.choices.data<std::int32_t>();
  auto* counts = kernel.counts.data<std::int32_t>();
  for_each_team(context, rows, columns, [=] __device__(std::int64_t row, const Team& team) {
    TopKKey last_kept = above_all;
    for (std::int64_t place = 0; kept < groups && place < kept; ++place) {
      last_kept =
          best_below(team, groups, last_kept, [&](std::int64_t group) { return of_groups[row * groups + group]; });
    }
    TopKKey winner = above_all;
    for (std::int64_t place = 0; place < k; ++place) {
      winner = best_below(team, columns, winner, [&](std::int64_t column) {
        const bool allowed =
            kept == groups || of_groups[row * groups + static_cast<std::uint32_t>(column) / size] >= last_kept;
        return allowed ? top_k_key(scores.at(row, column), column) : 0;
      });
      if (team.member != 0) continue;
      choices[row * k + place] = index_of(winner);
      atomicAdd(counts + index_of(winner), 1);
    }
  });
}

/// A counting sort. A key's place is the sum of: all smaller keys, its equals in earlier parts, and those in its part.
void run(const kernels::SortKeys& kernel, const Context& context) {
  constexpr std::int64_t part_size = block_size;
  const std::int64_t n = kernel.keys.size(), range = kernel.counts.size(), first_key = kernel.first_key;
  const std::int64_t parts = ceil_div(n, part_size);
  const CheckedIndices checked(kernel.keys, {IndexUse::sort_key, 0, kernel.key_limit}, true, context);
  const std::int32_t* keys = checked.data;
  const Array room = context.device.empty(DType::int32, {parts, range});
  auto* in_parts = room.view().data<std::int32_t>();
  auto* order = kernel.order.data<std::int32_t>();
  auto* places = kernel.places.data<std::int32_t>();
  auto* counts = kernel.counts.data<std::int32_t>();

  for_each_team(context, parts, std::int64_t{block_size} * pack_size,
                [=] __device__(std::int64_t part, const Team& block) {
                  for (std::int64_t key = block.member; key < range; key += block.size)
                    in_parts[part * range + key] = 0;
                  __syncthreads();
                  const std::int64_t i = part * part_size + block.member;
                  if (i >= n) return;
                  order[i] = nowhere;
                  const std::int64_t key = checked[i] - first_key;
                  if (within(key, range)) atomicAdd(in_parts + part * range + key, 1);
                });
  for_each_index(context, range, [=] __device__(std::int64_t key) {
    std::int32_t total = 0;
    for (std::int64_t part = 0; part < parts; ++part) {
      const std::int32_t here = in_parts[part * range + key];
      in_parts[part * range + key] = total;
      total += here;
    }
    counts[key] = total;
  });
  for_each_index(context, n, [=] __device__(std::int64_t i) {
    const std::int32_t own = keys[i];
    const std::int64_t key = own - first_key, part = i / part_size;
    std::int32_t place = nowhere;
    if (within(key, range)) {
      place = in_parts[part * range + key];
      for (std::int64_t smaller = 0; smaller < key; ++smaller) place += counts[smaller];
      for (std::int64_t other = part * part_size; other < i; ++other) place += keys[other] == own ? 1 : 0;
      order[place] = static_cast<std::int32_t>(i);
    }
    places[i] = place;
  });
}

void run(const kernels::DistinctGroups& kernel, const Context& context) {
  const auto size = static_cast<std::int32_t>(kernel.group_size), groups = static_cast<std::int32_t>(kernel.groups);
  const std::int64_t k = kernel.choices.shape[1];
  const std::int32_t* choices = kernel.choices.data<std::int32_t>();
  auto* out = kernel.out.data<std::int32_t>();
  for_each_index(context, kernel.out.size(), [=] __device__(std::int64_t i) {
    const auto group_of = [=](std::int64_t at) { return std::max(0, std::min(choices[at] / size, groups - 1)); };
    bool repeats = false;
    for (std::int64_t earlier = i - i % k; earlier < i; ++earlier)
      repeats = repeats || group_of(earlier) == group_of(i);
    out[i] = repeats ? groups : group_of(i);
  });
}

void run(const kernels::PlaceRuns& kernel, const Context& context) {
  const std::int64_t runs = kernel.counts.size(), experts = kernel.counts.shape[1];
  const std::int32_t* counts = kernel.counts.data<std::int32_t>();
  auto* places = kernel.places.data<std::int32_t>();
  for_each_team(context, runs, std::int64_t{warp_size} * pack_size, [=] __device__(std::int64_t own, const Team& team) {
    std::int32_t from = 0, to = 0;
    for (std::int64_t other = team.member; other < runs; other += team.size) {
      const std::int64_t order = other % experts - own % experts;
      from += other < own ? counts[other] : 0;
      to += order < 0 || (order == 0 && other < own) ? counts[other] : 0;
    }
    from = team.reduce(from, Plus());
    to = team.reduce(to, Plus());
    for (std::int32_t i = team.member; i < counts[own]; i += team.size) places[from + i] = to + i;
  });
}

}  // namespace tessera::detail::cuda
