#pragma once
// What the tests of plain and grouped products share: random operands, and the bounds on a result.

#include <array>
#include <cmath>
#include <vector>

#include "support/catch.hpp"
#include "support/narrow_types.hpp"

namespace tessera::test {

inline Storage random_storage(Dice& dice) {
  Storage storage{dice.one_of({DType::float32, DType::bfloat16, DType::e4m3, DType::e5m2, DType::int8}), dice.flip()};
  if (dice.between(0, 3) > 0) storage.block = dice.block();
  storage.padding = dice.one_of({0, 0, 3});
  return storage;
}

/// The operands of a recipe's product, which are [lines, k] or else [k, lines].
inline Storage recipe_storage(Dice& dice, int recipe, bool left) {
  Storage storage{recipe == 0 ? DType::bfloat16 : DType::e4m3, dice.flip()};
  const std::array<ScaleBlock, 5> blocks{{{}, {}, {1, ScaleBlock::all}, {1, 128}, {left ? 1 : 128, 128}}};
  if (recipe > 0) storage.block = left ? blocks[recipe] : ScaleBlock{blocks[recipe].columns, blocks[recipe].rows};
  if (recipe > 0 && recipe < 3 && left && dice.flip()) storage.dtype = DType::e5m2;
  return storage;
}
inline constexpr int recipe_count = 5;

/// How far a product may be off before it is stored, as a share of the sum of its terms' magnitudes.
inline double allowance(const Storage& a, const Storage& b, DType out) {
  // On its way to a bfloat16 result, a GPU rounds each operand that bfloat16 does not hold.
  const auto rounding = [out](const Storage& x) {
    return device_kind() == DeviceKind::cuda && out == DType::bfloat16 && (x.dtype == DType::float32 || x.block)
               ? 0x1p-8
               : 0;
  };
  return summation_error(a.dtype, b.dtype) + (1 + rounding(a)) * (1 + rounding(b)) - 1;
}

/// One element of a product.
struct Element {
  double value = 0;
  double tolerance = 0;

  /// `start` plus the dot product of two runs, stored as `dtype`.
  static Element of_dot(const double* a, const double* b, std::int64_t count, DType dtype, double allowed,
                        double start = 0) {
    double sum = start;
    double magnitude = std::abs(sum);
    for (std::int64_t k = 0; k < count; ++k) {
      sum += a[k] * b[k];
      magnitude += std::abs(a[k] * b[k]);
    }
    // For bfloat16 also half a unit in the last place: one rounding.
    Element element{sum, allowed * magnitude};
    if (dtype == DType::bfloat16 && magnitude > 0 && std::isfinite(magnitude)) {
      element.tolerance += std::ldexp(1, std::ilogb(std::abs(sum) + element.tolerance) - 8);
    }
    return element;
  }

  bool admits(double result) const {
    if (std::isnan(value)) return std::isnan(result);
    return std::isinf(value) ? result == value : std::abs(result - value) <= tolerance;
  }
};

/// The scaled values of matrix `index` of a batch, with each row's (or else each column's) `k` values side by side.
inline std::vector<double> scaled_lines(const HostMatrix& matrix, bool rows, std::int64_t lines, std::int64_t k,
                                        std::int64_t index = 0) {
  std::vector<double> values;
  values.reserve(lines * k);
  for (std::int64_t line = 0; line < lines; ++line) {
    for (std::int64_t step = 0; step < k; ++step) {
      const std::int64_t i = rows ? line : step, j = rows ? step : line;
      values.push_back(double{matrix.value(i, j, index)} * matrix.scale(i, j));
    }
  }
  return values;
}

inline void require_admitted(const std::vector<float>& result, const std::vector<Element>& expected) {
  REQUIRE(result.size() == expected.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (expected[i].admits(result[i])) continue;
    FAIL("element " << i << " is " << result[i] << ", not " << expected[i].value << " +- " << expected[i].tolerance);
  }
}

}  // namespace tessera::test
