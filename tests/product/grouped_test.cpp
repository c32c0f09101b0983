#include <algorithm>
#include <numeric>

#include "product/product_twin.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::test {
namespace {

using Sizes = std::vector<std::int32_t>;

struct GroupedProblem {
  Sizes sizes;
  std::int64_t rows = 0;  ///< At least the sum of the sizes.
  std::int64_t n = 0;
  std::int64_t width = 0;  ///< k in a grouped product, and m in an outer one.
  Storage a, b;
  DType out = DType::float32;
  int threads = 1;

  std::int64_t groups() const { return std::ssize(sizes); }
  double allowed() const { return allowance(a, b, out); }
};

/// About a quarter of the groups are empty.
Sizes random_sizes(Dice& dice, std::int64_t groups, std::int64_t most) {
  Sizes sizes(groups);
  for (std::int32_t& size : sizes) size = dice.between(0, 3) == 0 ? 0 : static_cast<int>(dice.between(0, most));
  return sizes;
}

GroupedProblem random_problem(Dice& dice, const Sizes& sizes, std::int64_t n, std::int64_t width) {
  return {sizes,
          std::reduce(sizes.begin(), sizes.end()) + dice.one_of({0, 0, 1, 20}),
          n,
          width,
          random_storage(dice),
          random_storage(dice),
          dice.one_of({DType::float32, DType::bfloat16}),
          dice.one_of({1, 2, 3, 5})};
}

/// Checks the kernel that `make` gives for an output full of NaN, and that a second run gives the same bits.
template <class MakeKernel>
void check_output(const GroupedProblem& problem, const Dims& shape, const std::vector<Element>& expected,
                  const MakeKernel& make) {
  CAPTURE(problem.sizes, problem.rows, problem.n, problem.width, problem.threads, to_string(problem.out));
  CAPTURE(describe(problem.a), describe(problem.b));
  for_each_multiplier([&] {
    const auto device = make_device(problem.threads);
    const Array sizes = device->upload<std::int32_t>(problem.sizes, {problem.groups()});
    const auto run = [&] {
      const Array out = device->full(problem.out, shape, std::nanf(""));
      device->run(make(*device, sizes.view(), out.view()));
      return device->download<float>(out);
    };
    const std::vector<float> result = run();
    require_admitted(result, expected);
    require_identical(run(), result);
  });
}

detail::View with_leading_dimension(detail::View view, std::int64_t extent, std::int64_t stride) {
  view.shape.insert(0, extent);
  view.strides.insert(0, stride);
  return view;
}

void check_grouped(Dice& dice, const GroupedProblem& problem) {
  const std::int64_t n = problem.n, k = problem.width, groups = problem.groups();
  HostMatrix a(dice, problem.a, problem.rows, k), b(dice, problem.b, k, n, groups);
  // Either the groups share their scales, or each has them times its own power of two.
  const bool own_scales = problem.b.block && dice.flip();
  const auto factor = [&](std::int64_t group) {
    return own_scales ? std::ldexp(1.0F, static_cast<int>(group % 7)) : 1;
  };

  std::vector<Element> expected;
  const std::vector<double> left = scaled_lines(a, true, problem.rows, k);
  for (std::int64_t group = 0, row = 0; group < groups; ++group) {
    std::vector<double> right = scaled_lines(b, false, n, k, group);
    for (double& value : right) value *= factor(group);
    for (const std::int64_t end = row + problem.sizes[group]; row < end; ++row) {
      for (std::int64_t j = 0; j < n; ++j) {
        expected.push_back(
            Element::of_dot(left.data() + row * k, right.data() + j * k, k, problem.out, problem.allowed()));
      }
    }
  }
  expected.resize(problem.rows * n);

  std::vector<float> all_scales;
  for (std::int64_t group = 0; group < groups; ++group) {
    for (const float scale : b.scales) all_scales.push_back(scale * factor(group));
  }
  Array scales;
  check_output(
      problem, {problem.rows, n}, expected, [&](Device& device, const detail::View& sizes, const detail::View& out) {
        scales = device.upload<float>(all_scales, {std::ssize(all_scales)});
        kernels::Matrix stacked = b.upload(device);
        if (groups == 1) stacked.values = with_leading_dimension(stacked.values, 1, 0);
        if (stacked.scales) {
          stacked.scales->base = scales.view().base;
          stacked.scales = with_leading_dimension(*stacked.scales, groups, own_scales ? std::ssize(b.scales) : 0);
        }
        return kernels::GroupedGemm{a.upload(device), stacked, sizes, out};
      });
}

void check_outer(Dice& dice, const GroupedProblem& problem) {
  const std::int64_t m = problem.width, n = problem.n, rows = problem.rows;
  HostMatrix a(dice, problem.a, m, rows), b(dice, problem.b, rows, n);

  std::vector<Element> expected;
  const std::vector<double> left = scaled_lines(a, true, m, rows), right = scaled_lines(b, false, n, rows);
  std::int64_t first = 0;
  for (const std::int32_t size : problem.sizes) {
    for (std::int64_t element = 0; element < m * n; ++element) {
      expected.push_back(Element::of_dot(left.data() + element / n * rows + first,
                                         right.data() + element % n * rows + first, size, problem.out,
                                         problem.allowed()));
    }
    first += size;
  }

  check_output(problem, {problem.groups(), m, n}, expected,
               [&](Device& device, const detail::View& sizes, const detail::View& out) {
                 return kernels::TransposedGroupedGemm{a.upload(device), b.upload(device), sizes, out};
               });
}

void check_both(Dice& dice, const GroupedProblem& problem) {
  check_grouped(dice, problem);
  check_outer(dice, problem);
}

TEST_CASE("grouped products of any types, orientations and scales match double precision") {
  Dice dice(11);
  for (int round = 0; round < 120; ++round) {
    const Sizes sizes = random_sizes(dice, dice.between(1, 6), dice.one_of({4, 10, 70}));
    check_both(dice, random_problem(dice, sizes, dice.between(1, 150), dice.between(1, 150)));
  }
}

TEST_CASE("the grouped products of the recipes match double precision, with groups that start inside a tile") {
  Dice dice(17);
  for (int round = 0; round < 8 * recipe_count; ++round) {
    const Sizes sizes = random_sizes(dice, dice.between(1, 5), dice.one_of({20, 170}));
    GroupedProblem problem = random_problem(dice, sizes, dice.one_of({8, 40, 136}), dice.one_of({16, 72, 128, 264}));
    problem.a = recipe_storage(dice, round % recipe_count, true);
    problem.b = recipe_storage(dice, round % recipe_count, false);
    check_both(dice, problem);
  }
}

TEST_CASE("a group with most of the rows is shared among threads") {
  Dice dice(12);
  for (int round = 0; round < 12; ++round) {
    Sizes sizes = random_sizes(dice, 5, 9);
    sizes[dice.between(0, 4)] = static_cast<int>(dice.between(270, 700));
    GroupedProblem problem = random_problem(dice, sizes, dice.between(65, 200), dice.between(20, 70));
    problem.threads = dice.one_of({2, 3, 7});
    check_both(dice, problem);
  }
}

// Where the processor has bfloat16 instructions, the larger groups go to oneDNN and the others do not.
TEST_CASE("bfloat16 groups of many sizes match double precision") {
  Dice dice(41);
  for (int round = 0; round < 8; ++round) {
    GroupedProblem problem =
        random_problem(dice, {70, 0, 3, 33, 16, 101}, dice.between(130, 150), dice.between(130, 150));
    problem.a.dtype = problem.b.dtype = DType::bfloat16;
    problem.a.block = problem.b.block = std::nullopt;
    check_both(dice, problem);
  }
}

TEST_CASE("a few rows that meet large matrices match double precision") {
  Dice dice(13);
  for (int round = 0; round < 10; ++round) {
    check_both(dice, random_problem(dice, random_sizes(dice, 2, 20), dice.between(270, 400), dice.between(260, 400)));
    check_both(dice, random_problem(dice, random_sizes(dice, 2, 20), dice.between(1030, 4400), dice.between(1, 40)));
  }
}

TEST_CASE("an outer product of 16 MiB, whose short groups bypass the caches, matches double precision") {
  Dice dice(15);
  // Whole tiles; whole tiles and then a ragged block; rows that do not start on a cache line.
  for (const std::int64_t n : {1984, 2048 + 16, 2048 + 1}) {
    GroupedProblem problem = random_problem(dice, {1, 0, 12, 13, 2, 7, 0, 3}, n, 265);
    problem.out = DType::float32;
    check_outer(dice, problem);
  }
}

TEST_CASE("a grouped product may have no groups, no rows, or no columns") {
  Dice dice(14);
  for (int round = 0; round < 150; ++round) {
    const Sizes sizes = random_sizes(dice, dice.between(0, 3), dice.one_of({0, 3}));
    check_both(dice, random_problem(dice, sizes, dice.one_of({0, 1, 40}), dice.one_of({0, 1, 40})));
  }
}

TEST_CASE("a NaN outside a group does not reach it") {
  const auto device = make_device(1);
  const float nan = std::nanf("");
  const Array rows = device->upload<float>(std::vector<float>{2, 3, nan}, {3, 1});
  const Array weights = device->upload<float>(std::vector<float>{5, nan, 7}, {3, 1, 1});
  const Array sizes = device->upload<std::int32_t>(Sizes{1, 0, 1}, {3});
  const Array out = device->empty(DType::float32, {3, 1, 1});
  device->run(kernels::GroupedGemm{{rows.view()}, {weights.view()}, sizes.view(), out.view({3, 1})});
  require_identical(read_values(*device, out), {10, 21, 0});
  device->run(kernels::TransposedGroupedGemm{{rows.view().transposed()}, {rows.view()}, sizes.view(), out.view()});
  require_identical(read_values(*device, out), {4, 0, 9});
}

TEST_CASE("grouped products refuse sizes that do not fit the rows") {
  const auto device = make_device(2);
  const DType dtype = GENERATE(DType::float32, DType::bfloat16);  // A GPU checks the sizes of the second itself.
  const Array square = device->full(dtype, {4, 8}, 1), stack = device->full(dtype, {2, 8, 8}, 1);
  const Array out = device->empty(dtype, {4, 8});
  const auto check_refusal = [&](const Sizes& values, const std::string& cause) {
    const Array sizes = device->upload<std::int32_t>(values, {2});
    const kernels::GroupedGemm grouped{{square.view()}, {stack.view()}, sizes.view(), out.view()};
    const kernels::TransposedGroupedGemm outer{
        {square.view().transposed()}, {square.view()}, sizes.view(), stack.view()};
    CHECK_THROWS_AS(run_now(*device, grouped), InputError);
    CHECK_THROWS_WITH(run_now(*device, grouped), "gmm: " + cause);
    CHECK_THROWS_AS(run_now(*device, outer), InputError);
    CHECK_THROWS_WITH(run_now(*device, outer), "tgmm: " + cause);
  };
  check_refusal({5, -1}, "group 1 has the negative size -1");
  check_refusal({3, 2}, "the group sizes add up to 5, but there are 4 rows");
  check_refusal({0x7FFFFFFF, 0x7FFFFFFF}, "the group sizes add up to 4294967294, but there are 4 rows");
}

}  // namespace
}  // namespace tessera::test
