#include "cpu/tile_math.hpp"

#include <cstring>

#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/tile_math.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int vector_registers = HWY_ARCH_X86 && lanes < 16 ? 16 : 32;

/// The part of the product from (row, column) whose sums fit in registers.
template <int Rows, int Vectors>
HWY_INLINE void multiply_block(const TileProduct& product, std::int64_t row, std::int64_t column) {
  const std::int64_t c_stride = product.c_stride;
  const float gain = product.gain;
  float* c = product.c + row * c_stride + column;
  Floats sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = product.accumulate ? hn::LoadU(floats, c + i * c_stride + j * lanes) : splat(0);
      if (product.row_factors != nullptr)
        sums[i][j] = hn::Mul(sums[i][j], splat(product.row_factors[(row + i) * product.factor_stride]));
    }
  }
  const float* a = product.a + row * product.a_row_stride;
  const float* b = product.b + column;
  for (std::int64_t k = 0; k < product.depth; ++k, a += product.a_depth_stride, b += product.b_stride) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Floats factor = splat(a[i * product.a_row_stride]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::MulAdd(factor, hn::LoadU(floats, b + j * lanes), sums[i][j]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j)
      hn::StoreU(hn::Mul(sums[i][j], splat(gain)), floats, c + i * c_stride + j * lanes);
  }
}

template <int Rows>
HWY_NOINLINE void multiply_rows(const TileProduct& product, std::int64_t row) {
  std::int64_t column = 0;
  if constexpr (4 * Rows + 5 <= vector_registers) {
    for (; column + 4 * lanes <= product.columns; column += 4 * lanes) multiply_block<Rows, 4>(product, row, column);
  }
  for (; column + 2 * lanes <= product.columns; column += 2 * lanes) multiply_block<Rows, 2>(product, row, column);
  if (column < product.columns) multiply_block<Rows, 1>(product, row, column);
}

void multiply(const TileProduct& product) {
  std::int64_t row = 0;
  // Eight rows run faster as four and four than as six and two.
  for (; row + 6 <= product.rows && row + 8 != product.rows; row += 6) multiply_rows<6>(product, row);
  for (; row + 4 <= product.rows; row += 4) multiply_rows<4>(product, row);
  for (; row + 2 <= product.rows; row += 2) multiply_rows<2>(product, row);
  if (row < product.rows) multiply_rows<1>(product, row);
}

void transpose(const float* from, std::int64_t from_stride, float* to, std::int64_t to_stride, std::int64_t rows,
               std::int64_t columns) {
  const hn::Full128<float> four;
  const std::int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (std::int64_t column = 0; column < whole_columns; column += 4) {
    for (std::int64_t row = 0; row < whole_rows; row += 4) {
      const float* in = from + row * from_stride + column;
      float* out = to + column * to_stride + row;
      const auto a = hn::LoadU(four, in), b = hn::LoadU(four, in + from_stride);
      const auto c = hn::LoadU(four, in + 2 * from_stride), d = hn::LoadU(four, in + 3 * from_stride);
      const auto ac_low = hn::InterleaveLower(four, a, c), ac_high = hn::InterleaveUpper(four, a, c);
      const auto bd_low = hn::InterleaveLower(four, b, d), bd_high = hn::InterleaveUpper(four, b, d);
      hn::StoreU(hn::InterleaveLower(four, ac_low, bd_low), four, out);
      hn::StoreU(hn::InterleaveUpper(four, ac_low, bd_low), four, out + to_stride);
      hn::StoreU(hn::InterleaveLower(four, ac_high, bd_high), four, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(four, ac_high, bd_high), four, out + 3 * to_stride);
    }
  }
  for (std::int64_t column = whole_rows == rows ? whole_columns : 0; column < columns; ++column) {
    for (std::int64_t row = column < whole_columns ? whole_rows : 0; row < rows; ++row) {
      std::memcpy(to + column * to_stride + row, from + row * from_stride + column, sizeof(float));
    }
  }
}

void hide(const ScoreTile& scores, const std::int32_t* last_keys, const std::int32_t* key_segments,
          const std::int32_t* query_segments) {
  const auto [values, keys, queries] = scores;
  for (std::int64_t query = 0; query < queries; query += lanes) {
    const auto last = hn::LoadU(ints, last_keys + query);
    const auto segment = hn::LoadU(ints, query_segments + query);
    // Without segments, the keys that every lane sees need no visit.
    const std::int32_t first = key_segments != nullptr ? 0 : hn::GetLane(hn::MinOfLanes(ints, last)) + 1;
    for (std::int32_t key = first; key < keys; ++key) {
      auto hidden = hn::Gt(hn::Set(ints, key), last);
      if (key_segments != nullptr) hidden = hn::Or(hidden, hn::Ne(hn::Set(ints, key_segments[key]), segment));
      const WholeVector at{key * queries + query};
      at.store(hn::IfThenElse(hn::RebindMask(floats, hidden), splat(-infinity), at.load(values)), values);
    }
  }
}

void hide_before(const ScoreTile& scores, const std::int32_t* first_keys) {
  const auto [values, keys, queries] = scores;
  for (std::int64_t query = 0; query < queries; query += lanes) {
    const auto first = hn::LoadU(ints, first_keys + query);
    const std::int32_t end = hn::GetLane(hn::MaxOfLanes(ints, first));
    for (std::int32_t key = 0; key < end; ++key) {
      const auto hidden = hn::RebindMask(floats, hn::Lt(hn::Set(ints, key), first));
      const WholeVector at{key * queries + query};
      at.store(hn::IfThenElse(hidden, splat(-infinity), at.load(values)), values);
    }
  }
}

void soft_cap(const ScoreTile& scores, float cap) {
  const Floats inverse = splat(1 / cap);
  for (WholeVector at{0}; at.first < scores.keys * scores.queries; at.first += lanes) {
    const Floats score = at.load(scores.values);
    const Floats capped = hn::Mul(splat(cap), hn::Tanh(floats, hn::Mul(score, inverse)));
    at.store(hn::IfThenElse(hn::IsNaN(score), score, capped), scores.values);
  }
}

/// What to subtract from a query's scores. If all are hidden, subtracting minus infinity would make them NaN.
HWY_INLINE Floats usable_shift(Floats shift) { return hn::IfThenZeroElse(hn::Eq(shift, splat(-infinity)), shift); }

void advance_softmax(const ScoreTile& scores, float* largest, float* totals, float* corrections) {
  const auto [values, keys, queries] = scores;
  for (std::int64_t query = 0; query < queries; query += lanes) {
    const WholeVector state{query};
    const Floats before = state.load(largest);
    Floats from_top = before, from_bottom = before;  // Two chains hide the latency.
    for (std::int64_t top = 0, bottom = keys - 1; top <= bottom; ++top, --bottom) {
      from_top = hn::Max(from_top, state.load(values + top * queries));
      from_bottom = hn::Max(from_bottom, state.load(values + bottom * queries));
    }
    const Floats after = hn::Max(from_top, from_bottom);
    const Floats shift = usable_shift(after);
    Floats total = splat(0);
    for (std::int64_t key = 0; key < keys; ++key) {
      const Floats weight = exp_flushed(hn::Sub(state.load(values + key * queries), shift));
      state.store(weight, values + key * queries);
      total = hn::Add(total, weight);
    }
    const Floats correction = exp_flushed(hn::Sub(before, shift));
    state.store(after, largest);
    state.store(hn::MulAdd(state.load(totals), correction, total), totals);
    state.store(correction, corrections);
  }
}

/// `slope(score)` is the derivative of a score by the product of its query and key.
template <class Slope>
HWY_INLINE void softmax_gradient_with(const ScoreTile& scores, float* grads, const float* log_totals,
                                      const float* mean_grads, const Slope& slope) {
  const auto [values, keys, queries] = scores;
  for (std::int64_t query = 0; query < queries; query += lanes) {
    const Floats shift = usable_shift(hn::LoadU(floats, log_totals + query));
    const Floats mean = hn::LoadU(floats, mean_grads + query);
    for (std::int64_t key = 0; key < keys; ++key) {
      const WholeVector at{key * queries + query};
      const Floats score = at.load(values), probability = exp_flushed(hn::Sub(score, shift));
      at.store(probability, values);
      at.store(hn::Mul(probability, hn::Mul(hn::Sub(at.load(grads), mean), slope(score))), grads);
    }
  }
}

void softmax_gradient(const ScoreTile& scores, float* grads, const float* log_totals, const float* mean_grads,
                      float scale, float cap) {
  if (cap == 0) {
    softmax_gradient_with(scores, grads, log_totals, mean_grads, [scale](Floats) HWY_ATTR { return splat(scale); });
    return;
  }
  softmax_gradient_with(scores, grads, log_totals, mean_grads, [scale, inverse = 1 / cap](Floats score) HWY_ATTR {
    const Floats ratio = clamp_magnitude(hn::Mul(score, splat(inverse)), 1);  // A hidden score is infinite.
    return hn::Mul(splat(scale), hn::NegMulAdd(ratio, ratio, splat(1)));
  });
}

}  // namespace

const TileMath* tile_functions() {
  static constexpr TileMath functions{.lanes = lanes,
                                      .multiply = multiply,
                                      .transpose = transpose,
                                      .hide = hide,
                                      .hide_before = hide_before,
                                      .soft_cap = soft_cap,
                                      .advance_softmax = advance_softmax,
                                      .softmax_gradient = softmax_gradient};
  return &functions;
}

}  // namespace tessera::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu {

HWY_EXPORT(tile_functions);

const TileMath& tile_math() { return *HWY_DYNAMIC_DISPATCH(tile_functions)(); }

}  // namespace tessera::detail::cpu
#endif
