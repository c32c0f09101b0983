#include "cpu/gemm/pack.hpp"

#include <algorithm>

#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/pack.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/scale_line-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

/// Stores each 128-bit block of `vector`, `stride` bytes after the one before.
template <class Tag>
HWY_INLINE void store_blocks(Tag tag, hn::Vec<Tag> vector, std::byte* to, std::int64_t stride) {
  constexpr std::int64_t blocks = hn::MaxLanes(Tag()) * sizeof(hn::TFromD<Tag>) / 16;
  if constexpr (blocks == 1) {
    hn::StoreU(vector, tag, reinterpret_cast<hn::TFromD<Tag>*>(to));
  } else {
    const hn::Half<Tag> half;
    store_blocks(half, hn::LowerHalf(half, vector), to, stride);
    store_blocks(half, hn::UpperHalf(half, vector), to + blocks / 2 * stride, stride);
  }
}

/// Transposes one vector from each of `16 / sizeof(Word)` lines. Every 128-bit block is a square of its own.
template <class Word>
HWY_INLINE void transpose_squares(const std::byte* from, std::int64_t from_stride, std::byte* to,
                                  std::int64_t to_stride) {
  constexpr int side = 16 / sizeof(Word);
  const hn::ScalableTag<Word> tag;
  std::array<hn::Vec<decltype(tag)>, side> lines{};
  HWY_UNROLL(16)
  for (int i = 0; i < side; ++i) lines[i] = hn::LoadU(tag, reinterpret_cast<const Word*>(from + i * from_stride));
  HWY_UNROLL(4)
  for (int span = 1; span < side; span *= 2) {
    decltype(lines) shuffled{};
    HWY_UNROLL(8)
    for (int i = 0; i < side; i += 2) {
      shuffled[i] = hn::InterleaveLower(tag, lines[i / 2], lines[(i + side) / 2]);
      shuffled[i + 1] = hn::InterleaveUpper(tag, lines[i / 2], lines[(i + side) / 2]);
    }
    HWY_UNROLL(16)
    for (int i = 0; i < side; ++i) lines[i] = shuffled[i];
  }
  HWY_UNROLL(16)
  for (int i = 0; i < side; ++i) store_blocks(tag, lines[i], to + i * to_stride, side * to_stride);
}

/// Copies a tile of a column-major matrix to rows that are `Width` elements apart. Elements are moved as stored, since
/// narrow ones take fewer shuffles than floats.
template <class Word, std::int64_t Width>
HWY_NOINLINE void transpose(const std::byte* from, std::int64_t column_bytes, std::int64_t rows, std::int64_t columns,
                            std::byte* to) {
  constexpr std::int64_t size = sizeof(Word);
  constexpr std::int64_t side = 16 / size;
  constexpr std::int64_t height = hn::MaxLanes(hn::ScalableTag<Word>());
  const std::int64_t whole_rows = rows / height * height;
  const std::int64_t whole_columns = columns / side * side;
  for (std::int64_t j = 0; j < whole_columns; j += side) {
    for (std::int64_t i = 0; i < whole_rows; i += height) {
      transpose_squares<Word>(from + j * column_bytes + i * size, column_bytes, to + (i * Width + j) * size,
                              Width * size);
    }
  }
  for (std::int64_t j = whole_rows == rows ? whole_columns : 0; j < columns; ++j) {
    for (std::int64_t i = j < whole_columns ? whole_rows : 0; i < rows; ++i) {
      std::memcpy(to + (i * Width + j) * size, from + j * column_bytes + i * size, size);
    }
  }
}

/// Widens and scales `rows` of a tile, whose first is at `from`.
template <DType Type, std::int64_t Width>
HWY_INLINE void widen_rows(const std::byte* from, std::int64_t row_bytes, Range rows, std::int64_t columns,
                           std::int64_t block_rows, ScaleLine<Width>& line, float* to, std::int64_t to_stride) {
  const std::int64_t whole = columns / pair_lanes * pair_lanes;
  for (std::int64_t row = rows.first; row < rows.end();) {
    const Factors factors = line.of_row(row);
    const std::int64_t end = row + std::min(rows.end() - row, rest_of_block(row, block_rows));
    if (Width == pair_lanes && columns == Width) {
      const Pair factor = factors.at(0);
      HWY_UNROLL(4)
      for (; row < end; ++row, from += row_bytes, to += to_stride) store_pair(times(decode<Type>(from), factor), to);
    }
    for (; row < end; ++row, from += row_bytes, to += to_stride) {
      for (std::int64_t j = 0; j < whole; j += pair_lanes) {
        store_pair(times(decode<Type>(from + j * size_of(Type)), factors.at(j)), to + j);
      }
      if (whole == columns) continue;
      store_pair(times(decode_first<Type>(from + whole * size_of(Type), columns - whole), factors.at(whole)),
                 to + whole);
    }
  }
}

template <DType Type, std::int64_t Width>
HWY_NOINLINE void pack_as(const Operand& operand, Region tile, float* to, std::int64_t to_stride) {
  constexpr std::int64_t size = size_of(Type);
  ScaleLine<Width> line(operand.scales, tile.columns, decode_gain<Type>);
  alignas(cache_line) std::array<std::byte, cache_line * Width> staging;
  const std::int64_t band = operand.row_major() ? tile.rows.count : cache_line / size;
  for (std::int64_t done = 0; done < tile.rows.count; done += band) {
    const Range rows = tile.rows.piece(done, band);
    const std::byte* from = operand.at(rows.first, tile.columns.first);
    std::int64_t row_bytes = operand.row_bytes;
    if (!operand.row_major()) {
      transpose<hwy::UnsignedFromSize<size>, Width>(from, operand.column_bytes, rows.count, tile.columns.count,
                                                    staging.data());
      from = staging.data();
      row_bytes = Width * size;
    }
    widen_rows<Type>(from, row_bytes, rows, tile.columns.count, operand.scales.block.rows, line, to + done * to_stride,
                     to_stride);
  }
}

template <std::int64_t Width>
void pack_any_type(const Operand& operand, Region tile, float* to, std::int64_t to_stride) {
  switch (operand.dtype) {
    case DType::e4m3: return pack_as<DType::e4m3, Width>(operand, tile, to, to_stride);
    case DType::e5m2: return pack_as<DType::e5m2, Width>(operand, tile, to, to_stride);
    case DType::int8: return pack_as<DType::int8, Width>(operand, tile, to, to_stride);
    case DType::bfloat16: return pack_as<DType::bfloat16, Width>(operand, tile, to, to_stride);
    default: return pack_as<DType::float32, Width>(operand, tile, to, to_stride);
  }
}

/// Packs a whole panel that needs neither widening nor scaling.
HWY_NOINLINE void copy_panel(const Operand& operand, Region tile, float* to) {
  const std::byte* from = operand.at(tile.rows.first, tile.columns.first);
  if (!operand.row_major()) {
    return transpose<std::uint32_t, pair_lanes>(from, operand.column_bytes, tile.rows.count, pair_lanes,
                                                reinterpret_cast<std::byte*>(to));
  }
  const std::int64_t row_bytes = operand.row_bytes;
  for (const float* end = to + tile.rows.count * pair_lanes; to < end; from += row_bytes, to += pair_lanes) {
    store_pair(decode<DType::float32>(from), to);
  }
}

void pack_for_target(const Operand& operand, Region tile, float* to, std::int64_t to_stride) {
  // Panels are one pair wide, and worth loops of their own.
  if (operand.plain_floats() && tile.columns.count == pair_lanes && to_stride == pair_lanes) {
    copy_panel(operand, tile, to);
  } else if (tile.columns.count <= pair_lanes) {
    pack_any_type<pair_lanes>(operand, tile, to, to_stride);
  } else {
    pack_any_type<max_pack_width>(operand, tile, to, to_stride);
  }
}

}  // namespace
}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu::gemm {

HWY_EXPORT(pack_for_target);

void pack(const Operand& operand, Region tile, float* to, std::int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(pack_for_target)(operand, tile, to, to_stride);
}

}  // namespace tessera::detail::cpu::gemm
#endif
