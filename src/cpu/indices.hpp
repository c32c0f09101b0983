#pragma once
// Views of int32 that say where to read or write. They are checked before a parallel region, which must not throw.

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "tessera/runtime/error.hpp"
#include "tessera/runtime/view.hpp"

namespace tessera::detail::cpu {

/// The index of something that is not there.
inline constexpr std::int32_t nowhere = -1;

inline std::span<std::int32_t> indices_in(const View& view) {
  return {view.data<std::int32_t>(), static_cast<std::size_t>(view.size())};
}

/// The indices in `view`, which must lie in `[lowest, limit)`. `what` names the operation and the kind of index.
inline std::span<const std::int32_t> checked_indices(std::string_view what, const View& view, std::int64_t lowest,
                                                     std::int64_t limit) {
  const auto indices = indices_in(view);
  const auto bad = std::ranges::find_if(indices, [&](std::int32_t index) { return index < lowest || index >= limit; });
  if (bad != indices.end()) throw InputError(fmt::format("{} {} is outside [{}, {})", what, *bad, lowest, limit));
  return indices;
}

}  // namespace tessera::detail::cpu
