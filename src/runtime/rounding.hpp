#pragma once

#include <cstdint>

namespace tessera::detail {

constexpr std::int64_t ceil_div(std::int64_t count, std::int64_t step) { return (count + step - 1) / step; }
constexpr std::int64_t round_up(std::int64_t count, std::int64_t step) { return ceil_div(count, step) * step; }

}  // namespace tessera::detail
