#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace tessera::detail {

/// Copies a matrix of `rows` by `columns` elements on the host into its transpose, in tiles that stay in the cache.
inline void transpose_bytes(std::span<const std::byte> from, std::int64_t rows, std::int64_t columns,
                            std::span<std::byte> to) {
  if (from.empty()) return;
  constexpr std::int64_t tile = 32;
  const std::int64_t size = std::ssize(from) / (rows * columns);
  for (std::int64_t top = 0; top < rows; top += tile) {
    const std::int64_t bottom = std::min(top + tile, rows);
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = top; row < bottom; ++row)
        std::memcpy(to.data() + (column * rows + row) * size, from.data() + (row * columns + column) * size, size);
    }
  }
}

}  // namespace tessera::detail
