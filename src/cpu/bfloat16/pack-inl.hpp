// `PairKernels::pack_rows` and `pack_panel`. This is included after the operations on a 64-byte `Vector`: by
// avx512.cpp, and by the tests' imitation of them, which says what each does.

using gemm::Operand;
using gemm::Range;
using gemm::Region;

using ByteTable = std::array<std::uint8_t, 128>;

/// The low or the high byte of the bfloat16 that each code without its sign stands for.
constexpr ByteTable widening_table(DType type, int shift) {
  const int mantissa_bits = type == DType::e4m3 ? 3 : 2;
  ByteTable table{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> mantissa_bits, mantissa = code & ((1 << mantissa_bits) - 1);
    const float smallest = type == DType::e4m3 ? 0x1p-9F : 0x1p-16F;
    float value = smallest * static_cast<float>(exponent == 0 ? mantissa : mantissa + (1 << mantissa_bits));
    for (int doubling = 1; doubling < exponent; ++doubling) value *= 2;
    std::uint32_t wide = std::bit_cast<std::uint32_t>(value) >> 16;
    if (type == DType::e5m2 && code == 0x7C) wide = 0x7F80;
    if (code > (type == DType::e4m3 ? 0x7E : 0x7C)) wide = 0x7FC0;
    table[code] = static_cast<std::uint8_t>(wide >> shift);
  }
  return table;
}

/// The place from which byte `i` of a vector of codes is moved, so that `widen` puts the codes back in order.
constexpr int before_widening(int i) { return i / 8 % 2 * 32 + i / 16 * 8 + i % 8; }

/// For `look_up`. Its first half orders one vector of codes, and the second is not used.
constexpr ByteTable codes_in_order() {
  ByteTable table{};
  for (int i = 0; i < 64; ++i) table[i] = static_cast<std::uint8_t>(before_widening(i));
  return table;
}

/// For `look_up`. Its halves give the first and the second half of two vectors' elements in turns.
constexpr ByteTable elements_in_turns(int size) {
  ByteTable table{};
  for (int i = 0; i < 128; ++i) {
    const int byte = size == 1 ? i / 64 * 64 + before_widening(i % 64) : i, element = byte / size;
    table[i] = static_cast<std::uint8_t>(element % 2 * 64 + element / 2 * size + byte % size);
  }
  return table;
}

struct TwoVectors {
  Vector first, second;
};

TESSERA_PAIR_INLINE TwoVectors load_table(const ByteTable& table) { return {load(table.data()), load(&table[64])}; }

/// Reads up to 64 consecutive elements at a time as bfloat16. Zeros follow them.
template <DType Type>
class Reader {
 public:
  static constexpr std::int64_t most = 64;

  TESSERA_PAIR_INLINE Reader()
      : low_(load_table(low_bytes)),
        high_(load_table(high_bytes)),
        turns_(load_table(in_turns)),
        order_(load(in_order.data())) {}

  TESSERA_PAIR_INLINE TwoVectors read(const std::byte* from, std::int64_t count) const {
    if constexpr (size == 1) {
      const Vector codes = part(from, count, 0);
      return widen(look_up(order_, codes, codes));
    } else if constexpr (size == 2) {
      return {part(from, count, 0), part(from, count, 1)};
    } else {
      return {to_bfloat16(part(from, count, 0), part(from, count, 1)),
              to_bfloat16(part(from, count, 2), part(from, count, 3))};
    }
  }

  /// Pairs of one element from each of two runs.
  TESSERA_PAIR_INLINE void read_in_turns(const std::byte* even, std::int64_t even_count, const std::byte* odd,
                                         std::int64_t odd_count, TwoVectors& first, TwoVectors& second) const {
    if constexpr (size == 1) {
      const TwoVectors codes = take_turns(part(even, even_count, 0), part(odd, odd_count, 0));
      first = widen(codes.first);
      second = widen(codes.second);
    } else {
      const TwoVectors a = read(even, even_count), b = read(odd, odd_count);
      first = take_turns(a.first, b.first);
      second = take_turns(a.second, b.second);
    }
  }

 private:
  static constexpr std::int64_t size = size_of(Type);
  static constexpr ByteTable low_bytes = widening_table(Type, 0), high_bytes = widening_table(Type, 8);
  static constexpr ByteTable in_turns = elements_in_turns(size == 1 ? 1 : 2), in_order = codes_in_order();

  TESSERA_PAIR_INLINE static Vector part(const std::byte* from, std::int64_t count, std::int64_t index) {
    return count >= most ? load(from + 64 * index) : load_first(from + 64 * index, count * size - 64 * index);
  }
  TESSERA_PAIR_INLINE TwoVectors take_turns(Vector a, Vector b) const {
    return {look_up(turns_.first, a, b), look_up(turns_.second, a, b)};
  }
  TESSERA_PAIR_INLINE TwoVectors widen(Vector codes) const {
    const Vector low = look_up(codes, low_.first, low_.second);
    const Vector high = with_signs_of(codes, look_up(codes, high_.first, high_.second));
    return {interleave<1, false>(low, high), interleave<1, true>(low, high)};
  }

  TwoVectors low_, high_, turns_;
  Vector order_;
};

/// Packs lines that are contiguous along k into `to[line, pair]`.
template <DType Type>
void copy_along(const Operand& x, Region part, PackedPairs to) {
  const Reader<Type> reader;
  const std::int64_t depth = part.columns.count, line_bytes = x.row_bytes;
  const std::byte* line = x.at(part.rows.first, part.columns.first);
  for (std::int64_t i = 0; i < part.rows.count; ++i, line += line_bytes, to.data += to.stride) {
    std::int64_t k = 0;
    for (; k + reader.most <= depth; k += reader.most) {
      const TwoVectors pairs = reader.read(line + k * size_of(Type), reader.most);
      store(pairs.first, to.data + k / 2);
      store(pairs.second, to.data + k / 2 + pairs_per_vector);
    }
    if (k == depth) continue;
    const TwoVectors pairs = reader.read(line + k * size_of(Type), depth - k);
    store(pairs.first, to.data + k / 2);
    if (depth - k > 2 * pairs_per_vector) store(pairs.second, to.data + k / 2 + pairs_per_vector);
  }
}

/// Packs lines that lie side by side into `to[pair, line]`.
template <DType Type>
void copy_across(const Operand& x, Region part, PackedPairs to) {
  const Reader<Type> reader;
  const std::int64_t depth = part.columns.count, step_bytes = x.column_bytes;
  for (std::int64_t line = 0; line < part.rows.count; line += reader.most) {
    const std::int64_t lines = part.rows.count - line;
    const std::byte* from = x.at(part.rows.first + line, part.columns.first);
    Bfloat16Pair* pairs = to.data + line;
    for (std::int64_t k = 0; k < depth; k += 2, from += 2 * step_bytes, pairs += to.stride) {
      TwoVectors first, second;
      reader.read_in_turns(from, lines, from + step_bytes, k + 1 < depth ? lines : 0, first, second);
      store(first.first, pairs);
      if (lines > pairs_per_vector) store(first.second, pairs + pairs_per_vector);
      if (lines > 2 * pairs_per_vector) store(second.first, pairs + 2 * pairs_per_vector);
      if (lines > 3 * pairs_per_vector) store(second.second, pairs + 3 * pairs_per_vector);
    }
  }
}

/// Transposes 16 by 16 pairs.
inline void transpose_square(PackedPairs from, PackedPairs to) {
  Vector a[16], b[16];
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < 16; ++i) a[i] = load(from.data + i * from.stride);
#pragma GCC unroll 8
  for (int i = 0; i < 16; i += 2) {
    b[i] = interleave<4, false>(a[i], a[i + 1]);
    b[i + 1] = interleave<4, true>(a[i], a[i + 1]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < 16; i += 2) {
    const int source = i / 4 * 4 + i / 2 % 2;
    a[i] = interleave<8, false>(b[source], b[source + 2]);
    a[i + 1] = interleave<8, true>(b[source], b[source + 2]);
  }
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < 4; ++i) {
    const Vector even_top = alternate_blocks<false>(a[i], a[i + 4]), odd_top = alternate_blocks<true>(a[i], a[i + 4]);
    const Vector even_bottom = alternate_blocks<false>(a[i + 8], a[i + 12]);
    const Vector odd_bottom = alternate_blocks<true>(a[i + 8], a[i + 12]);
    store(alternate_blocks<false>(even_top, even_bottom), to.data + i * to.stride);
    store(alternate_blocks<false>(odd_top, odd_bottom), to.data + (i + 4) * to.stride);
    store(alternate_blocks<true>(even_top, even_bottom), to.data + (i + 8) * to.stride);
    store(alternate_blocks<true>(odd_top, odd_bottom), to.data + (i + 12) * to.stride);
  }
}

/// Packs `x` in the order in which it is stored.
inline void copy_pairs(const Operand& x, Region part, PackedPairs to) {
  const bool along = x.row_major();
  switch (x.dtype) {
    case DType::e4m3: return (along ? copy_along<DType::e4m3> : copy_across<DType::e4m3>)(x, part, to);
    case DType::e5m2: return (along ? copy_along<DType::e5m2> : copy_across<DType::e5m2>)(x, part, to);
    case DType::bfloat16: return (along ? copy_along<DType::bfloat16> : copy_across<DType::bfloat16>)(x, part, to);
    default: return (along ? copy_along<DType::float32> : copy_across<DType::float32>)(x, part, to);
  }
}

/// Packs `x` transposed, through a buffer in the first-level cache that holds 16 of the runs in which `x` is stored.
inline void transpose_pairs(const Operand& x, Region part, PackedPairs to) {
  constexpr std::int64_t side = pairs_per_vector, run = 8 * side;
  alignas(64) std::array<Bfloat16Pair, side * run> stage;
  const bool along = x.row_major();
  const std::int64_t pairs = ceil_div(part.columns.count, 2);
  const std::int64_t runs = along ? part.rows.count : pairs, length = along ? pairs : part.rows.count;
  for (std::int64_t i = 0; i < runs; i += side) {
    if (runs - i < side) stage.fill(0);
    for (std::int64_t j = 0; j < length; j += run) {
      const Region staged = along ? Region{part.rows.piece(i, side), part.columns.piece(2 * j, 2 * run)}
                                  : Region{part.rows.piece(j, run), part.columns.piece(2 * i, 2 * side)};
      copy_pairs(x, staged, {stage.data(), run});
      for (std::int64_t done = 0; done < std::min(run, length - j); done += side) {
        transpose_square({&stage[done], run}, {to.data + (j + done) * to.stride + i, to.stride});
      }
    }
  }
}

inline void pack_rows(const Operand& x, Region part, PackedPairs to) {
  (x.row_major() ? copy_pairs : transpose_pairs)(x, part, to);
}

inline void pack_panel(const Operand& x, Region part, PackedPairs to) {
  (x.row_major() ? transpose_pairs : copy_pairs)(x, part, to);
}
