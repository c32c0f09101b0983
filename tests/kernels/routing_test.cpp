#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <tuple>

#include "kernels/trial.hpp"
#include "support/catch.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::test {
namespace {

/// None, a few, or enough for several threads.
std::int64_t count_for(Trial& trial, std::int64_t many) {
  const int kind = trial.index % 8;
  return kind == 0 ? 0 : kind < 6 ? trial.between(1, 20) : many;
}

std::int64_t width_for(Trial& trial) { return trial.index % 16 == 1 ? 0 : trial.between(1, 300); }

Input random_indices(Trial& trial, const Dims& shape, std::int64_t least, std::int64_t most) {
  Values values(element_count(shape));
  for (double& value : values) value = static_cast<double>(trial.between(least, most));
  return trial.input(values, shape, i32);
}

/// Positions from the best score to the worst.
std::vector<std::int64_t> ranking(const Values& scores, std::vector<std::int64_t> positions) {
  const auto key = [&](std::int64_t i) {
    return std::tuple(std::isnan(scores[i]), std::isnan(scores[i]) ? 0 : -scores[i], i);
  };
  std::ranges::sort(positions, {}, key);
  return positions;
}

std::vector<std::int64_t> consecutive(std::int64_t first, std::int64_t count) {
  std::vector<std::int64_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// The columns of one row's kept groups, best first.
std::vector<std::int64_t> top_k_twin(const Values& scores, const kernels::TopK& kernel) {
  const std::int64_t size = std::ssize(scores) / kernel.groups;
  Values group_scores(kernel.groups);
  for (std::int64_t group = 0; group < kernel.groups; ++group) {
    const auto members = ranking(scores, consecutive(group * size, size));
    for (std::int64_t i = 0; i < std::min(size, kernel.scored_per_group); ++i)
      group_scores[group] += scores[members[i]];
  }
  const auto groups = ranking(group_scores, consecutive(0, kernel.groups));
  std::vector<std::int64_t> candidates;
  for (std::int64_t i = 0; i < kernel.kept_groups; ++i) {
    for (const std::int64_t column : consecutive(groups[i] * size, size)) candidates.push_back(column);
  }
  return ranking(scores, candidates);
}

/// Sixteenths, whose sums are exact and often equal, and in some trials special values.
Input coarse_scores(Trial& trial, const Dims& shape) {
  Values values(element_count(shape));
  const std::int64_t special_in_ten = trial.one_of({0, 0, 1, 9});
  for (double& value : values) {
    const bool special = trial.between(0, 9) < special_in_ten;
    value = special ? trial.one_of({not_a_number, -not_a_number, infinity, -infinity, 0.0, -0.0})
                    : static_cast<double>(trial.between(-20, 20)) / 16;
  }
  return trial.input(values, shape, f32);
}

TEST_CASE("TopK chooses as a sort does, with ties, NaN, a bias and groups") {
  run_trials(80, [](Trial& trial) {
    const std::int64_t groups = trial.one_of({1, 1, 3, 8}), size = trial.between(1, 12), columns = groups * size;
    const std::int64_t kept = trial.between(1, groups), k = trial.between(trial.index == 1 ? 0 : 1, kept * size);
    const std::int64_t rows = count_for(trial, 10000 / columns);
    const Input scores = coarse_scores(trial, {rows, columns}), bias = coarse_scores(trial, {columns});
    const Array choices = trial.output({rows, k}, i32), counts = trial.output({columns}, i32);
    kernels::TopK top{scores.view(), {}, choices.view(), counts.view(), groups, kept, trial.between(1, 2)};
    if (trial.flip()) top.bias = bias.view();
    trial.device.run(top);
    Expected expected_choices(rows * k), expected_counts(columns);
    for (std::int64_t row = 0; row < rows; ++row) {
      Values biased(columns);
      for (std::int64_t i = 0; i < columns; ++i) biased[i] = scores[row * columns + i] + (top.bias ? bias[i] : 0);
      const auto best = top_k_twin(biased, top);
      for (std::int64_t j = 0; j < k; ++j) {
        expected_choices.add(row * k + j, static_cast<double>(best[j]));
        expected_counts.add(best[j], 1);
      }
    }
    trial.expect(choices, expected_choices, 0);
    trial.expect(counts, expected_counts, 0);
  });
}

TEST_CASE("TakeAlong takes, and puts back with repeated columns added") {
  run_trials(24, [](Trial& trial) {
    const std::int64_t rows = count_for(trial, 2000), columns = trial.between(1, 60), k = trial.between(0, 8);
    const Input whole = trial.random({rows, columns}, trial.real_type());
    const Input grad = trial.random({rows, k}, trial.real_type());
    const Input index = random_indices(trial, {rows, k}, 0, columns - 1);
    const Array taken = trial.output({rows, k}, trial.real_type());
    const Array put = trial.output({rows, columns}, trial.real_type());
    trial.device.run(kernels::TakeAlong{whole.view(), index.view(), taken.view()});
    trial.device.run(kernels::TakeAlong{put.view(), index.view(), grad.view(), true});
    Expected expected_taken(rows * k), expected_put(rows * columns);
    for (std::int64_t slot = 0; slot < rows * k; ++slot) {
      const std::int64_t place = slot / k * columns + std::lround(index[slot]);
      expected_taken.add(slot, whole[place]);
      expected_put.add(place, grad[slot]);
    }
    trial.expect(taken, expected_taken, 0);
    trial.expect(put, expected_put, static_cast<double>(k));
  });
}

TEST_CASE("SortKeys sorts the keys of its range stably") {
  run_trials(32, [](Trial& trial) {
    const std::int64_t n = count_for(trial, 3000), limit = trial.between(1, 16);
    const std::int64_t first = trial.between(0, limit / 2), range = trial.between(0, limit - first);
    const Input keys = random_indices(trial, {n}, 0, limit - 1);
    const Array order = trial.output({n}, i32), places = trial.output({n}, i32), counts = trial.output({range}, i32);
    trial.device.run(kernels::SortKeys{keys.view(), order.view(), places.view(), counts.view(), first, limit});
    Values expected_order, expected_places(n, -1), expected_counts(range);
    for (std::int64_t key = first; key < first + range; ++key) {
      for (std::int64_t i = 0; i < n; ++i) {
        if (std::lround(keys[i]) != key) continue;
        expected_places[i] = static_cast<double>(expected_order.size());
        expected_order.push_back(static_cast<double>(i));
        ++expected_counts[key - first];
      }
    }
    expected_order.resize(n, -1);
    trial.expect(order, Expected(expected_order), 0);
    trial.expect(places, Expected(expected_places), 0);
    trial.expect(counts, Expected(expected_counts), 0);
  });
}

void check_gather(Trial& trial, const Input& from, std::int64_t count, bool weighted, DType out_type) {
  const std::int64_t rows = from.shape()[0], width = from.shape()[1], divisor = trial.between(1, 4);
  const Input weights = trial.random({rows * divisor}, f32);
  const Input index = random_indices(trial, {count}, -1, rows * divisor - 1);
  const Array out = trial.output({count, width}, out_type);
  trial.device.run(kernels::GatherRows{from.view(), index.view(),
                                       weighted ? std::optional(weights.view()) : std::nullopt, out.view(), divisor});
  Expected expected(count * width);
  for (std::int64_t row = 0; row < count; ++row) {
    const std::int64_t slot = std::lround(index[row]), first = slot / divisor * width;
    for (std::int64_t i = 0; slot >= 0 && i < width; ++i) {
      expected.add(row * width + i, from[first + i] * (weighted ? weights[slot] : 1));
    }
  }
  trial.expect(out, expected, weighted ? 1 : 0);
}

TEST_CASE("GatherRows copies rows of any type, or weights them") {
  run_trials(48, [](Trial& trial) {
    const bool weighted = trial.flip();
    const DType dtype = weighted ? trial.real_type() : trial.one_of({f32, DType::bfloat16, DType::e4m3, i32});
    const Input from = trial.random({trial.between(0, 30), width_for(trial)}, dtype, 100);
    const std::int64_t count = count_for(trial, 700);
    check_gather(trial, from, count, weighted, weighted ? trial.real_type() : dtype);
  });
}

TEST_CASE("GatherRows streams 16 MiB of rows that start anywhere in a cache line") {
  run_trials(2, [](Trial& trial) { check_gather(trial, trial.random({9, 1031}, f32), 4096, trial.index == 1, f32); });
}

TEST_CASE("GatherRows writes to the given places, with or without an index, and leaves the other rows") {
  run_trials(34, [](Trial& trial) {
    const bool streamed = trial.index < 2, indexed = streamed || trial.flip(), weighted = indexed && trial.flip();
    const std::int64_t height = streamed ? 4096 : trial.between(0, 40), width = streamed ? 1031 : width_for(trial);
    const std::int64_t count = trial.between(0, height), divisor = indexed ? trial.between(2, 4) : 1;
    const std::int64_t rows = indexed ? trial.between(1, 9) : count;
    const Input from = trial.random({rows, width}, f32), weights = trial.random({rows * divisor}, f32);
    const Input index = random_indices(trial, {count}, -1, rows * divisor - 1);
    std::vector<std::int32_t> places(height);
    std::iota(places.begin(), places.end(), 0);
    std::ranges::shuffle(places, std::mt19937(trial.index));
    const Array listed = trial.device.upload<std::int32_t>(std::span(places).first(count), {count});
    const Array out = trial.device.full(f32, {height, width}, 7);
    trial.device.run(kernels::GatherRows{from.view(), indexed ? std::optional(index.view()) : std::nullopt,
                                         weighted ? std::optional(weights.view()) : std::nullopt, out.view(), divisor,
                                         listed.view()});
    Expected expected(height * width);
    for (std::int64_t row = 0; row < height; ++row) {
      const std::int64_t slot = indexed && row < count ? std::lround(index[row]) : row;
      for (std::int64_t i = 0; slot >= 0 && i < width; ++i) {
        expected.add(places[row] * width + i,
                     row < count ? from[slot / divisor * width + i] * (weighted ? weights[slot] : 1) : 7);
      }
    }
    trial.expect(out, expected, weighted ? 1 : 0);
  });
}

TEST_CASE("SumRows and RowDots match double precision, and skip absent places") {
  run_trials(48, [](Trial& trial) {
    const std::int64_t tokens = count_for(trial, 200), width = width_for(trial) * trial.between(1, 3);
    const std::int64_t rows = trial.between(0, 12), k = trial.between(0, 8);
    const bool weighted = trial.flip();
    const Input from = trial.random({rows, width}, trial.real_type()), weights = trial.random({tokens, k}, f32);
    const Input grad = trial.random({tokens, width}, trial.real_type());
    const Input places = random_indices(trial, {tokens, k}, -1, rows - 1);
    const Array sums = trial.output({tokens, width}, trial.real_type()), dots = trial.output({tokens, k}, f32);
    trial.device.run(kernels::SumRows{from.view(), places.view(),
                                      weighted ? std::optional(weights.view()) : std::nullopt, sums.view()});
    trial.device.run(kernels::RowDots{grad.view(), from.view(), places.view(), dots.view()});
    Expected expected_sums(tokens * width), expected_dots(tokens * k);
    for (std::int64_t slot = 0; slot < tokens * k; ++slot) {
      for (std::int64_t i = 0; places[slot] >= 0 && i < width; ++i) {
        const double value = from[std::lround(places[slot]) * width + i];
        expected_sums.add(slot / k * width + i, value * (weighted ? weights[slot] : 1));
        expected_dots.add(slot, value * grad[slot / k * width + i]);
      }
    }
    trial.expect(sums, expected_sums, static_cast<double>(k + 1));
    trial.expect(dots, expected_dots, 8);
  });
}

TEST_CASE("the routing kernels refuse what lies outside their arrays") {
  const auto device = make_device(2);
  const Array floats = device->full(f32, {2, 4}, 1), pairs = device->full(f32, {2, 2}, 1);
  const Array out = device->empty(f32, {4, 4}), integers = device->empty(i32, {3, 4});
  const auto check_refusal = [&](const kernels::Kernel& kernel, const std::string& cause) {
    CHECK_THROWS_AS(run_now(*device, kernel), InputError);
    CHECK_THROWS_WITH(run_now(*device, kernel), says(cause));
  };
  const View order = integers.view().at(0), places = integers.view().at(1), counts = integers.view().at(2);
  const auto ending_in = [&](std::int32_t last) {
    return device->upload<std::int32_t>(std::vector<std::int32_t>{0, 1, 0, last}, {2, 2});
  };
  for (const int bad : {-1, 4}) {
    const Array index = ending_in(bad);
    const std::string cause = std::to_string(bad) + " is outside [0, 4)";
    check_refusal(kernels::GatherRows{floats.view(), {}, {}, out.view(), 1, index.view().at(1)}, cause);
    check_refusal(kernels::TakeAlong{floats.view(), index.view(), pairs.view()}, "take_along: column " + cause);
    check_refusal(kernels::SortKeys{index.view({4}), order, places, counts, 0, 4}, "sort_keys: key " + cause);
  }
  for (const int bad : {-2, 2}) {
    const Array index = ending_in(bad);
    const std::string cause = std::to_string(bad) + " is outside [-1, 2)";
    check_refusal(kernels::GatherRows{floats.view(), index.view({4}), {}, out.view()}, "gather_rows: index " + cause);
    check_refusal(kernels::SumRows{floats.view(), index.view(), {}, out.view().slice(0, 0, 2)}, cause);
    check_refusal(kernels::RowDots{floats.view(), floats.view(), index.view(), pairs.view()}, cause);
  }
  const auto top_two = [&](std::int64_t groups, std::int64_t kept, std::int64_t scored) {
    return kernels::TopK{floats.view(), {}, order.reshaped({2, 2}), counts, groups, kept, scored};
  };
  check_refusal(top_two(4, 1, 1), "cannot choose 2 of 4 columns from 1 of 4 equal groups");
  check_refusal(top_two(3, 3, 1), "from 3 of 3 equal groups");
  check_refusal(top_two(2, 3, 1), "from 3 of 2 equal groups");
  check_refusal(top_two(0, 0, 1), "from 0 of 0 equal groups");
  check_refusal(top_two(2, 1, 3), "1 or 2 best, not 3");
}

}  // namespace
}  // namespace tessera::test
