#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cmath>
#include <thread>

#include "product/product_twin.hpp"

namespace tessera::test {
namespace {

struct Problem {
  std::int64_t m = 0, n = 0, k = 0;
  Storage a, b, out;
  bool accumulate = false;
  std::int64_t batch = 1;
  int threads = 1;
};

Problem random_problem(Dice& dice, std::int64_t m, std::int64_t n, std::int64_t k) {
  Problem problem{m, n, k, random_storage(dice), random_storage(dice)};
  problem.out = {.dtype = dice.one_of({DType::float32, DType::bfloat16}), .padding = dice.one_of({0, 5})};
  problem.accumulate = dice.flip();
  problem.threads = dice.one_of({1, 2, 3, 4});
  return problem;
}

Problem without_scales(Problem problem) {
  problem.a.block = problem.b.block = std::nullopt;
  return problem;
}

Problem in_float32(Problem problem) {
  problem.a.dtype = problem.b.dtype = problem.out.dtype = DType::float32;
  return without_scales(problem);
}

/// A problem with its random operands.
struct Trial {
  Trial(Dice& dice, const Problem& chosen)
      : problem(chosen),
        a(dice, chosen.a, chosen.m, chosen.k, chosen.batch),
        b(dice, chosen.b, chosen.k, chosen.n, chosen.batch),
        out(dice, chosen.out, chosen.m, chosen.n, chosen.batch) {}

  std::vector<float> run() {
    const auto device = make_device(problem.threads);
    device->run(kernels::Gemm{a.upload(*device), b.upload(*device), out.upload(*device).values, problem.accumulate});
    return out.read_back(*device);
  }

  Problem problem;
  HostMatrix a, b, out;
};

/// Every element of the output's memory, computed in double precision. The padding must stay as it was.
std::vector<Element> expected_output(const Trial& trial) {
  const Problem& problem = trial.problem;
  std::vector<Element> expected;
  expected.reserve(trial.out.codes.size());
  for (const std::uint32_t code : trial.out.codes) expected.push_back({value_of(code, problem.out.dtype)});
  for (std::int64_t index = 0; index < problem.batch; ++index) {
    const std::vector<double> a = scaled_lines(trial.a, true, problem.m, problem.k, index);
    const std::vector<double> b = scaled_lines(trial.b, false, problem.n, problem.k, index);
    for (std::int64_t element = 0; element < problem.m * problem.n; ++element) {
      const std::int64_t i = element / problem.n;
      const std::int64_t j = element % problem.n;
      Element& entry = expected[trial.out.position(i, j, index)];
      entry = Element::of_dot(a.data() + i * problem.k, b.data() + j * problem.k, problem.k, problem.out.dtype,
                              allowance(problem.a, problem.b, problem.out.dtype), problem.accumulate ? entry.value : 0);
    }
  }
  return expected;
}

void check(Trial trial) {
  const Problem& problem = trial.problem;
  CAPTURE(problem.m, problem.n, problem.k, problem.batch, problem.accumulate, problem.threads);
  CAPTURE(describe(problem.a), describe(problem.b), describe(problem.out));
  const std::vector<Element> expected = expected_output(trial);
  for_each_multiplier([&] { require_admitted(trial.run(), expected); });
}

TEST_CASE("a product of any types, orientations and scales matches double precision") {
  Dice dice(1);
  for (int round = 0; round < 150; ++round) {
    check({dice, random_problem(dice, dice.between(5, 140), dice.between(1, 200), dice.between(1, 400))});
  }
}

TEST_CASE("the products of the recipes match double precision, on whole tiles and on any shape") {
  Dice dice(16);
  for (int round = 0; round < 12 * recipe_count; ++round) {
    const auto extent = [&](std::int64_t most) {
      return dice.flip() ? 128 * dice.between(1, most / 128) : dice.between(1, most);
    };
    Problem problem{extent(130),
                    extent(270),
                    extent(700),
                    recipe_storage(dice, round % recipe_count, true),
                    recipe_storage(dice, round % recipe_count, false),
                    {dice.one_of({DType::float32, DType::bfloat16})},
                    dice.flip()};
    check({dice, problem});
  }
}

TEST_CASE("a product of few rows matches double precision") {
  Dice dice(2);
  for (int round = 0; round < 400; ++round) {
    check({dice, random_problem(dice, dice.between(1, 17), dice.between(1, 280), dice.between(1, 400))});
  }
}

TEST_CASE("few rows keep their precision however large or small each is, and where subnormals count as zero") {
  Dice dice(13);
  for (int round = 0; round < 60; ++round) {
    Trial trial(dice, {.m = dice.between(1, 8), .n = 9, .k = 128, .b = {DType::e4m3, true}});
    for (std::int64_t i = 0; i < trial.problem.m; ++i) {
      const int exponent = dice.one_of({-100, -20, 0, 4, 5, 20, 100});
      for (std::int64_t k = 0; k < trial.problem.k; ++k) {
        trial.a.codes[trial.a.position(i, k)] = std::bit_cast<std::uint32_t>(std::ldexp(trial.a.value(i, k), exponent));
      }
    }
    if (dice.flip()) trial.a.codes[0] = dice.one_of({0x7F800000, 0x7FC00000});
    check(trial);
#ifdef __x86_64__
    const unsigned usual = _mm_getcsr();
    _mm_setcsr(usual | _MM_DENORMALS_ZERO_MASK | _MM_FLUSH_ZERO_MASK);
    const std::vector<float> result = trial.run();
    _mm_setcsr(usual);
    require_admitted(result, expected_output(trial));
#endif
  }
}

TEST_CASE("some rows by column-major weights match double precision, over any k") {
  Dice dice(11);
  for (int round = 0; round < 60; ++round) {
    const std::int64_t k = round % 6 == 0 ? dice.between(2048, 4300) : 128 * dice.between(1, 4) + dice.one_of({0, 9});
    const std::int64_t rows = dice.flip() ? dice.between(13, 16) : dice.between(9, 32);  // AVX2's range, or AVX-512's.
    Problem problem = random_problem(dice, rows, dice.between(1, 70), k);
    if (dice.flip()) problem.b = recipe_storage(dice, round % recipe_count, false);
    problem.b.column_major = true;
    check({dice, problem});
  }
}

TEST_CASE("a product that spans several cache blocks matches double precision") {
  Dice dice(3);
  for (int round = 0; round < 8; ++round) {
    check({dice, random_problem(dice, dice.between(520, 1100), dice.between(1, 40), dice.between(1, 300))});
    check({dice, random_problem(dice, dice.between(33, 50), dice.between(1030, 2200), dice.between(1, 70))});
    check({dice, random_problem(dice, dice.between(1, 12), dice.between(4100, 8300), dice.between(1, 40))});
    check({dice, random_problem(dice, dice.between(1, 4), dice.between(1, 70), dice.between(4100, 8300))});
    check({dice, random_problem(dice, dice.between(5, 40), dice.between(1, 70), dice.between(2050, 4500))});
  }
}

TEST_CASE("threads that divide k among them match double precision") {
  Dice dice(9);
  for (int round = 0; round < 25; ++round) {
    Problem problem = random_problem(dice, dice.between(1, 4), dice.between(400, 500), dice.between(700, 900));
    problem.b.column_major = false;
    problem.threads = dice.one_of({2, 3, 5});
    check({dice, problem});
  }
}

TEST_CASE("int8 products with a scale per row and column match double precision") {
  Dice dice(10);
  for (int round = 0; round < 60; ++round) {
    Problem problem = random_problem(dice, dice.between(1, 140), dice.between(1, 200), dice.between(1, 400));
    problem.a.dtype = problem.b.dtype = DType::int8;
    problem.a.block = dice.one_of({ScaleBlock::per_row(), ScaleBlock::per_tensor()});
    problem.b.block = dice.one_of({ScaleBlock::per_column(), ScaleBlock::per_tensor()});
    check({dice, round % 4 == 0 ? without_scales(problem) : problem});
  }
}

TEST_CASE("bfloat16 and fp8 operands match double precision in every pairing, orientation and granularity") {
  Dice dice(12);
  const auto narrow = [&dice](Storage storage) {
    storage.dtype = dice.one_of({DType::bfloat16, DType::e4m3, DType::e5m2});
    if (storage.block && dice.flip()) storage.block = ScaleBlock{dice.between(16, 200), dice.between(16, 200)};
    return storage;
  };
  for (int round = 0; round < 80; ++round) {
    const std::int64_t k = round % 4 == 0 ? dice.between(513, 1200) : dice.between(1, 300);
    Problem problem = random_problem(dice, dice.between(5, 50), dice.between(1, 140), k);
    problem.a = narrow(problem.a);
    problem.b = narrow(problem.b);
    if (round % 20 == 0) {  // A library reads these where they are.
      problem.a.dtype = problem.b.dtype = DType::bfloat16;
      problem = without_scales(problem);
      problem.m += 17;
      problem.batch = 2;
    }
    if (round % 20 == 1) problem.m += 520;
    if (round % 20 == 2) problem.n += 1030;
    check({dice, problem});
  }
}

TEST_CASE("every fp8 code enters a product exactly, however it is stored") {
  Dice dice(17);
  for (int round = 0; round < 8; ++round) {
    const Storage codes{round % 2 == 0 ? DType::e4m3 : DType::e5m2, round / 2 % 2 == 0}, ones{DType::bfloat16};
    const bool left = round < 4;
    Trial trial(dice, {left ? 256 : 20, left ? 20 : 256, 3, left ? codes : ones, left ? ones : codes});
    HostMatrix &of_codes = left ? trial.a : trial.b, &of_ones = left ? trial.b : trial.a;
    std::ranges::fill(of_ones.codes, 0x3F80);
    std::ranges::fill(of_codes.codes, 0);
    for (std::uint32_t code = 0; code < 256; ++code)
      of_codes.codes[left ? of_codes.position(code, code % 3) : of_codes.position(code % 3, code)] = code;
    std::vector<Element> expected = expected_output(trial);
    for (Element& element : expected) element.tolerance = 0;
    for_each_multiplier([&] { require_admitted(trial.run(), expected); });
  }
}

TEST_CASE("float32 products and batches match double precision") {
  Dice dice(4);
  for (int round = 0; round < 60; ++round) {
    const auto extent = [&] { return dice.between(0, 4) == 0 ? 1 : dice.between(2, 90); };
    const Dims extents{extent(), extent(), extent()};
    Problem problem = without_scales(random_problem(dice, extents[0], extents[1], extents[2]));
    problem.batch = dice.between(1, 5);
    check({dice, problem});
    check({dice, in_float32(problem)});
  }
}

TEST_CASE("any extent may be zero") {
  Dice dice(5);
  for (int round = 0; round < 60; ++round) {
    Problem problem = random_problem(dice, dice.one_of({0, 1, 20}), dice.one_of({0, 1, 20}), dice.one_of({0, 0, 20}));
    check({dice, problem});
    problem.batch = dice.between(0, 2);
    check({dice, in_float32(problem)});
  }
}

TEST_CASE("a NaN or infinite code reaches its own row or column and no other") {
  Dice dice(6);
  for (int round = 0; round < 150; ++round) {
    Problem problem = random_problem(dice, dice.one_of({1, 3, 8, 13, 20}), dice.between(1, 80), dice.between(1, 150));
    const bool left = dice.flip();
    const DType dtype = (left ? problem.a : problem.b).dtype = dice.one_of({DType::e4m3, DType::e5m2});
    Trial trial(dice, problem);
    const std::uint32_t code = dtype == DType::e4m3 ? dice.one_of({0x7F, 0xFF}) : dice.one_of({0x7C, 0xFC, 0x7D, 0xFF});
    const std::int64_t k = dice.flip() ? problem.k - 1 : dice.between(0, problem.k - 1);
    if (left) {
      trial.a.codes[trial.a.position(dice.between(0, problem.m - 1), k)] = code;
    } else {
      trial.b.codes[trial.b.position(k, dice.between(0, problem.n - 1))] = code;
    }
    check(trial);
  }
}

TEST_CASE("an output that is overwritten may hold NaN before") {
  Dice dice(7);
  for (const std::int64_t m : {1, 20}) {
    for (const DType dtype : {DType::float32, DType::e4m3}) {
      Trial trial(dice, {.m = m, .n = 45, .k = 30, .b = {dtype}});
      std::ranges::fill(trial.out.codes, 0x7FC00000);
      check(trial);
    }
  }
}

TEST_CASE("a stride of zero repeats a row") {
  const auto device = make_device(1);
  const Array row = device->upload<float>(std::vector<float>{1, 2}, {1, 2});
  const Array b = device->upload<float>(std::vector<float>{3, 4, 5, 6}, {2, 2});
  const Array out = device->empty(DType::float32, {3, 2});
  detail::View a = row.view();
  a.shape[0] = 3;
  a.strides[0] = 0;
  device->run(kernels::Gemm{{a}, {b.view()}, out.view()});
  CHECK(read_values(*device, out) == std::vector<float>{13, 16, 13, 16, 13, 16});
}

TEST_CASE("a product refuses operands that it cannot read") {
  const auto device = make_device(1);
  const detail::View square = device->empty(DType::float32, {4, 4}).view();
  const detail::View integers = device->empty(DType::int32, {4, 4}).view();
  detail::View sparse = square;
  sparse.strides = {2, 2};
  CHECK_THROWS_WITH(device->run(kernels::Gemm{{integers}, {square}, square}), says("not int32"));
  CHECK_THROWS_WITH(device->run(kernels::Gemm{{square}, {sparse}, square}), says("strides are [2, 2]"));
  CHECK_THROWS_WITH(device->run(kernels::Gemm{{square}, {square}, square.transposed()}), says("the output needs"));
}

TEST_CASE("ranks that multiply at the same time get the same bits as one alone") {
  Dice dice(8);
  for (int round = 0; round < 12; ++round) {
    const Problem problem = random_problem(dice, dice.one_of({2, 150}), 300, 520);
    Trial trial(dice, round % 3 == 0 ? in_float32(problem) : problem);
    const std::vector<float> alone = trial.run();
    std::vector<std::vector<float>> results(3);
    std::vector<std::thread> ranks;
    ranks.reserve(results.size());
    for (auto& result : results) ranks.emplace_back([trial, &result]() mutable { result = trial.run(); });
    for (std::thread& rank : ranks) rank.join();
    for (const auto& result : results) require_identical(result, alone);
  }
}

}  // namespace
}  // namespace tessera::test
