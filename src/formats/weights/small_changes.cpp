#include "formats/weights/small_changes.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/hash.hpp"
#include "runtime/rounding.hpp"

namespace tessera::detail {
namespace {

constexpr unsigned largest_e4m3_code = 0x7E, e4m3_sign = 0x80;

constexpr auto e4m3_magnitudes = [] {
  std::array<float, largest_e4m3_code + 1> values{};
  for (unsigned code = 0; code < values.size(); ++code)
    values[code] = static_cast<float>(code < 8 ? code : (8 + code % 8) << (code / 8 - 1)) / 512;
  return values;
}();

/// Calls `visit` with each weight's index, the code on its other side, and the distances from its nearest code to the
/// weight and to that other code.
template <class Visit>
void for_each_gap(const ScaledRows& rows, std::span<const std::byte> codes, const Visit& visit) {
  const std::int64_t across = ceil_div(rows.width, std::min(rows.block.columns, rows.width));
  for (std::int64_t row = 0, i = 0; i < std::ssize(codes); ++row) {
    const std::span<const float> scales = rows.scales.subspan(row / rows.block.rows * across, across);
    for (std::int64_t column = 0; column < rows.width; ++column, ++i) {
      const float scale = scales[column / rows.block.columns];
      const unsigned nearest = std::to_integer<unsigned>(codes[i]) & ~e4m3_sign;
      const float beyond = std::abs(rows.weights[i]) - scale * e4m3_magnitudes[nearest];
      if (beyond == 0 || (beyond > 0 && nearest == largest_e4m3_code)) continue;
      const unsigned other = beyond > 0 ? nearest + 1 : nearest - 1;
      visit(i, static_cast<std::byte>(other | (std::signbit(rows.weights[i]) ? e4m3_sign : 0)), std::abs(beyond),
            scale * std::abs(e4m3_magnitudes[other] - e4m3_magnitudes[nearest]));
    }
  }
}

}  // namespace

void keep_small_changes(const ScaledRows& rows, std::uint64_t seed, std::span<std::byte> codes) {
  double errors = 0, gaps = 0, fourth_powers = 0;
  for_each_gap(rows, codes, [&](std::int64_t i, std::byte /*other*/, double error, double gap) {
    // A block's scale puts its largest weight on a code, however far that has moved.
    if ((std::to_integer<unsigned>(codes[i]) & ~e4m3_sign) == largest_e4m3_code) return;
    errors += error * error;
    gaps += gap * gap;
    fourth_powers += gap * gap * gap * gap;
  });
  // If weights lie anywhere between their codes, a squared error has the mean 1/12 and the variance 1/180, in gaps.
  // Changes of a third of a gap give 0.07. A small matrix must also be too far below 1/12 for chance.
  if (errors >= std::min(0.07 * gaps, gaps / 12 - 4 * std::sqrt(fourth_powers / 180))) return;
  for_each_gap(rows, codes, [&](std::int64_t i, std::byte other, double error, double gap) {
    if (uniform_draw(seed, i) * gap < error) codes[i] = other;
  });
}

}  // namespace tessera::detail
