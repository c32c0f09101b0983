// Kernels that walk along the middle one of three dimensions.

#include <cmath>

#include "kernels/trial.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

Dims scanned_shape(const Trial& trial) {
  const std::vector<Dims> shapes{{0, 3, 2},  {2, 0, 3},    {2, 3, 0},  {1, 1, 1},   {7, 13, 1},
                                 {9, 77, 1}, {2, 5001, 1}, {3, 5, 19}, {2, 450, 3}, {2, 17, 1100}};
  return shapes[trial.index % shapes.size()];
}

TEST_CASE("CumulativeSum adds up in either direction") {
  run_trials(30, [](Trial& trial) {
    const Dims shape = scanned_shape(trial);
    const std::int64_t count = shape[1], inner = shape[2];
    const DType dtype = std::array{f32, DType::bfloat16, i32}[trial.index / 10];
    Values values = trial.uniform(element_count(shape), -1, 3);
    if (dtype == i32) values = trial.uniform(element_count(shape), -1e9, 2e9);
    if (dtype != i32 && values.size() > 9) values[trial.between(0, std::ssize(values) - 1)] = infinity;
    const Input x = trial.input(values, shape, dtype);
    for (const bool reverse : {false, true}) {
      const Array out = trial.output(shape, dtype);
      trial.device.run(kernels::CumulativeSum{x.view(), out.view(), reverse});
      Values sums = x.values;
      for (std::int64_t done = 0; done < x.size(); ++done) {
        const std::int64_t i = reverse ? x.size() - 1 - done : done;
        if (done / inner % count > 0) sums[i] += sums[reverse ? i + inner : i - inner];
        if (dtype == i32) sums[i] = static_cast<std::int32_t>(static_cast<std::int64_t>(sums[i]));
      }
      if (dtype == i32) {
        REQUIRE((trial.read(out) == sums));
      } else {
        trial.expect(out, Expected(sums), 1);
      }
    }
  });
}

TEST_CASE("FindFirst gives the lowest match, and a NaN matches a NaN") {
  run_trials(30, [](Trial& trial) {
    const Dims shape = scanned_shape(trial), lines{shape[0], shape[2]};
    const std::int64_t count = shape[1], inner = shape[2];
    const auto draw = [&](const Dims& extents, std::int64_t rarity) {
      Values values(element_count(extents), 5);
      for (double& value : values) {
        if (trial.between(0, rarity) == 0) value = trial.one_of({0.0, -infinity, not_a_number});
      }
      return trial.input(values, extents, trial.real_type());
    };
    const Input x = draw(shape, count / 4), wanted = draw(lines, 0);
    const Array out = trial.output(lines, i32);
    trial.device.run(kernels::FindFirst{x.view(), wanted.view(), out.view(), 100});
    Values expected(out.size(), kernels::FindFirst::not_found);
    for (std::int64_t i = x.size(); i-- > 0;) {
      const std::int64_t line = i / (count * inner) * inner + i % inner, row = i / inner % count;
      const bool match = x[i] == wanted[line] || (std::isnan(x[i]) && std::isnan(wanted[line]));
      if (match) expected[line] = static_cast<double>(100 + row);
    }
    REQUIRE((trial.read(out) == expected));
  });
}

}  // namespace
}  // namespace tessera::test
