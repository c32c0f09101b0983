#pragma once
// Views of int32 that say where to read or write. They are checked before anything is written.

#include <algorithm>
#include <cstdint>
#include <span>

#include "runtime/kernel_checks.hpp"

namespace tessera::detail::cpu {

inline std::span<std::int32_t> indices_in(const View& view) {
  return {view.data<std::int32_t>(), static_cast<std::size_t>(view.size())};
}

/// The indices in `view`, which must lie in `range`.
inline std::span<const std::int32_t> checked_indices(const View& view, const IndexRange& range) {
  const auto indices = indices_in(view);
  const auto bad = std::ranges::find_if_not(indices, [&](std::int32_t index) { return range.admits(index); });
  if (bad != indices.end()) refuse_index(range, *bad);
  return indices;
}

}  // namespace tessera::detail::cpu
