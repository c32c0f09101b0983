#pragma once
// Everything that a device can be asked to compute.
//
// Unless a kernel says otherwise: views are contiguous; each may be float32 or bfloat16, independently of the others;
// arithmetic is float32; outputs are overwritten in full; and any extent may be zero. The caller has checked shapes.

#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "tessera/runtime/scale_block.hpp"
#include "tessera/runtime/view.hpp"

namespace tessera {

/// How values are combined, along a dimension or across ranks.
enum class Reduction : std::uint8_t {
  sum,  ///< It is 0 over no values.
  max,  ///< A NaN wins, and it is minus infinity over no values.
};

}  // namespace tessera

namespace tessera::detail::kernels {

/// Sets every element, of any type.
struct Fill {
  View out;
  float value = 0;
};

/// Copies between views of one shape with any strides, converting between any two types. Narrowing rounds to nearest
/// even and does not saturate; a float becomes an integer by truncation.
struct Copy {
  View from, to;
};

/// Normal values that depend on the seed and on each element's position in a larger array, and on nothing else.
struct RandomNormal {
  View out;
  Dims origin;  ///< Of `out` in the larger array.
  Dims whole;   ///< The larger array's extents.
  std::uint64_t seed = 0;
  float deviation = 1;
};

enum class Unary : std::uint8_t { exp, log, sqrt, rsqrt, tanh, sigmoid, silu, softplus };

/// `out = op(x)`.
struct Map {
  Unary op;
  View x, out;
};

/// `dx = grad * op'(x)`.
struct MapGradient {
  Unary op;
  View x, grad, dx;
};

/// `out = x * factor + shift`; `out` may be `x`.
struct Affine {
  View x, out;
  float factor = 1;
  float shift = 0;
};

/// `equal` gives 1 or 0. A NaN wins `maximum`.
enum class Binary : std::uint8_t { add, subtract, multiply, divide, maximum, equal };

/// `out = op(a, b)` for views of one shape. `a` and `b` have any strides, and `out` may be `a`. With `add` and
/// `maximum`, all three may be int32.
struct Zip {
  Binary op;
  View a, b, out;
};

/// Reduces the middle dimension. Over no elements a sum is 0 and a maximum is minus infinity.
struct Reduce {
  Reduction op;
  View x;    ///< [outer, count, inner]
  View out;  ///< [outer, inner]
};

/// Adds the sum of the squares of `x` to `total`, one float32.
struct SumSquares {
  View x, total;
};

/// A matrix of float32, bfloat16, e4m3, e5m2 or int8 with a unit stride along its rows or its columns. It stands for
/// `values[i, j] * scales[i / block.rows, j / block.columns]`. In a stack of them the scales have a leading dimension
/// too, whose stride may be 0.
struct Matrix {
  View values;
  std::optional<View> scales;  ///< float32 with any strides, of shape `block.grid(rows, columns)`.
  ScaleBlock block;

  Matrix transposed() const {
    return {values.transposed(), scales ? std::optional(scales->transposed()) : std::nullopt,
            ScaleBlock{block.columns, block.rows}};
  }
  /// One matrix of a stack.
  Matrix at(std::int64_t index) const {
    return {values.at(index), scales ? std::optional(scales->at(index)) : std::nullopt, block};
  }
};

/// `out = a b`, or `out += a b`. All three may be stacks. In this and the grouped products, if `out` is bfloat16 a GPU
/// may round the scaled operands to that too.
struct Gemm {
  Matrix a;  ///< [m, k]
  Matrix b;  ///< [k, n]
  View out;  ///< [m, n], with a unit stride along n.
  bool accumulate = false;
};

/// Multiplies each run of consecutive rows of `a` by its own matrix of `b`. Rows past the last run give zeros.
struct GroupedGemm {
  Matrix a;                                     ///< [rows, k]
  Matrix b;                                     ///< [groups, k, n]
  View sizes;                                   ///< int32 [groups]
  View out;                                     ///< [rows, n]
  const std::int32_t* sizes_on_host = nullptr;  ///< If they are known there.
};

/// `out[g] = a b` over run g of the contracted dimension alone, which is zero for an empty run.
struct GroupedOuterGemm {
  Matrix a;                                     ///< [m, rows]
  Matrix b;                                     ///< [rows, n]
  View sizes;                                   ///< int32 [groups]
  View out;                                     ///< [groups, m, n]
  const std::int32_t* sizes_on_host = nullptr;  ///< If they are known there.
};

/// Products of one kind that run as one, such as those for queries, keys and values. They have an operand in common,
/// which a device may then read once, and grouped ones have the same `sizes`. None accumulates.
template <class Product>
struct Merged {
  std::span<const Product> parts;  ///< At least one.
  /// They have `out` in common instead, which gets their sum. A device that does not fuse rounds each term to its type.
  bool summed = false;
};

/// Each is 0 over no elements. All but `count` are NaN over a NaN and infinite over an infinity, so no scale hides one.
enum class Statistic : std::uint8_t {
  abs_max,
  above_zero,   ///< How far the largest value lies above 0.
  below_zero,   ///< How far the smallest lies below.
  sum_squares,  ///< Of finite values it is at most 2^100, so that it can be summed again.
  count,
};

/// A statistic of each block of `x`. Here and in the four kernels on codes and marks below, matrices are contiguous,
/// and may be stacks.
struct BlockStatistic {
  Matrix x;  ///< float32 or bfloat16.
  ScaleBlock block;
  View out;  ///< float32, `block.grid(rows, columns)` for each matrix.
  Statistic statistic = Statistic::abs_max;
};

/// `scales = high / bound`, where the bound of `codes` is 448, 57344 or 127.5. A scale below 2^-63 becomes 1, and one
/// that is not finite NaN. All views are float32.
struct ScalesFromRange {
  View high, scales;  ///< May be the same.
  DType codes;
  bool power_of_two = false;  ///< Rounds scales up to one.
  /// With these, the range is `[-low, high]` and the codes are int8: `scales = (high + low) / 255`, and
  /// `zero_points = round(low / scales - 128)`.
  std::optional<View> low{}, zero_points{};
};

/// Uniform in [-0.5, 0.5), and a function of the seed and of an element's two ids alone.
struct Noise {
  std::uint64_t seed = 0;
  View row_ids;     ///< int32, one for each row of each matrix.
  View column_ids;  ///< int32 [columns]
};

/// `codes.values = saturate(round(x / codes.scales))`, by true division. A NaN stays a NaN, or becomes an int8 0.
struct Quantize {
  Matrix x;  ///< float32 or bfloat16.
  /// e4m3, e5m2 or int8, and column-major if the device has tensor cores and is asked for that. Its scales are read,
  /// and count as 1 if absent.
  Matrix codes;
  /// float32 [3]. Adds how many elements lay beyond the bound, how many were too small for any code but that of 0
  /// without being 0, and how many there were.
  std::optional<View> counts{};
  // These are for int8.
  std::optional<View> zero_points{};  ///< Shaped as the scales, and added before rounding.
  std::optional<Noise> noise{};       ///< Added before rounding.
  bool symmetric = false;             ///< Saturates at -127.
};

/// `out = (codes.values - zero_points) * codes.scales`.
struct Dequantize {
  Matrix codes;
  std::optional<View> zero_points;  ///< Shaped as the scales.
  View out;
};

/// Sets bit `j % 8` of `marks[i, j / 8]` where `-low <= x[i, j] <= high`, and clears it elsewhere.
struct MarkRange {
  View x;
  View low, high;  ///< float32, shaped as scales for `block`.
  ScaleBlock block;
  View marks;  ///< int8
};

/// Makes each value zero unless its bit is set.
struct KeepMarked {
  View marks, values;
};

/// `out = x * inverse_rms * scale`, with `inverse_rms = 1 / sqrt(mean(x^2) + epsilon)` for each row.
struct RmsNorm {
  View x;            ///< [rows, width]
  View scale;        ///< [width]
  View out;          ///< [rows, width]
  View inverse_rms;  ///< float32 [rows], an output.
  float epsilon = 0;
};

struct RmsNormGradient {
  View x, scale, inverse_rms, grad;
  View dx;
  View dscale;  ///< float32 [width]
};

/// Rotates pair i at position p by the float32 angle `p * frequencies[i]`, and multiplies it by `amplitude`.
/// Elements past the last pair are copied.
struct Rope {
  View x, out;       ///< [batch, length, heads, width]
  View frequencies;  ///< float32 [pairs]
  std::int64_t first_position = 0;
  float amplitude = 1;
  bool interleaved = false;  ///< Pair i is (2i, 2i + 1), not (i, i + pairs).
  bool inverse = false;      ///< Rotates the other way, which gives the gradient.
};

/// `out = silu(gate) * up`.
struct SwiGlu {
  View gate, up, out;
};

struct SwiGluGradient {
  View gate, up, grad;
  View dgate, dup;
};

/// Codes and scales for one or two quantizations of a tensor, from one read of it. Each is, bit for bit, what
/// `BlockStatistic` with `abs_max`, `ScalesFromRange` and `Quantize` give.
struct Encode {
  struct Target {
    Matrix codes;                   ///< e4m3 or e5m2, as in `Quantize`. Its scales are contiguous, and are written.
    std::optional<View> factors{};  ///< They multiply x first, as a `Matrix`'s scales would.
    ScaleBlock factor_block{};      ///< One for all, or one for each row or column.
    bool power_of_two = false;
    std::optional<View> counts{};
  };

  View x;  ///< [matrices, rows, columns]
  /// With this, the tensor is `silu(x) * up` in the type of `x`, which is never stored.
  std::optional<View> up;
  FixedList<Target, 2> targets;
};

/// Causal attention, in memory linear in the length. Query i sees key j if `j <= first_query + i` and their segments
/// are equal. Head h reads KV head `h / (heads / kv_heads)`. A query that sees no key gives zeros, and minus
/// infinity for `log_sum_exp`; with segments, so does one whose own key is not among the keys. If `q`, `k` and `v`
/// are all bfloat16, a device may round the probabilities and the gradients that it multiplies to that too.
struct Attention {
  View q;                        ///< [batch, length, heads, width]
  View k;                        ///< [batch, kv_length, kv_heads, width]
  View v;                        ///< [batch, kv_length, kv_heads, v_width]
  View out;                      ///< [batch, length, heads, v_width]
  View log_sum_exp;              ///< float32 [batch, heads, length], an output.
  std::optional<View> segments;  ///< int32 [batch, kv_length]. Query i has that of key `first_query + i`.
  std::int64_t first_query = 0;
  float scale = 1;
};

struct AttentionGradient {
  Attention forward;  ///< As it was run: its outputs are read.
  View grad;
  View dq, dk, dv;
};

/// `out[t, c] = silu(sum over j of weights[c, j] * x[t - (taps - 1) + j, c])`. Inputs before the row's start, or before
/// the latest change of segment, count as zeros.
struct CausalConvolution {
  View x;                        ///< [batch, length, channels]
  View weights;                  ///< [channels, taps], with at least one tap.
  View out;                      ///< [batch, length, channels]
  std::optional<View> segments;  ///< int32 [batch, length]
  /// float32 [batch, taps - 1, channels]: the inputs before the start, which the last ones replace. Not with segments.
  std::optional<View> window;
};

struct CausalConvolutionGradient {
  CausalConvolution forward;  ///< Without a window. Its output is not read.
  View grad, dx;
  View dweights;  ///< float32
};

/// The gated delta rule. With `k = k / sqrt(sum(k^2) + epsilon)`, and `q` likewise and times `scale`, each position
/// does `S *= exp(log_decay)`, `S += beta k (v - S^T k)^T` and `out = S^T q`. Each value head has its own S, which is
/// zero at the start and after each change of segment, and reads key head `h / (value_heads / key_heads)`. If `q`, `k`
/// and `v` are all bfloat16, a device may round the factors of its products to that, and keeps S in float32.
struct DeltaRule {
  View q, k;                     ///< [batch, length, key_heads, key_width]
  View v;                        ///< [batch, length, value_heads, value_width]
  View log_decay, beta;          ///< float32 [batch, length, value_heads]
  View out;                      ///< Shaped like `v`.
  std::optional<View> segments;  ///< int32 [batch, length]
  /// float32 [batch, value_heads, key_width, value_width]: S at the start, which the last replaces. Not with segments.
  std::optional<View> state{};
  float scale = 1;
  float epsilon = 1e-6F;
};

struct DeltaRuleGradient {
  DeltaRule forward;  ///< Without a state. Its output is not read.
  View grad;
  View dq, dk, dv;
  View dlog_decay, dbeta;  ///< float32
};

/// `out[i] = table[ids[i] - first_id]`, or zeros if another shard holds that row. An id outside `[0, vocabulary)` is
/// an `InputError`.
struct Lookup {
  View table;  ///< [rows, width]
  View ids;    ///< int32 [count]
  View out;    ///< [count, width]
  std::int64_t first_id = 0;
  std::int64_t vocabulary = 0;
};

/// `dtable[ids[i] - first_id] += grad[i]` for the rows that this shard holds, in the order of `ids`.
struct LookupGradient {
  View grad, ids;
  View dtable;  ///< float32
  std::int64_t first_id = 0;
  std::int64_t padding_id = -1;  ///< Adds nothing.
};

/// For each row of one shard of the vocabulary: the log of the sum of the exponentials (minus infinity over none), and
/// the target's logit (0 if it is not here). A target of `vocabulary` or more is an `InputError`.
struct LogitStatistics {
  View logits;      ///< float32 [rows, columns]
  View targets;     ///< int32 [rows]; a negative one is ignored.
  View statistics;  ///< float32 [rows, 2]
  std::int64_t first_id = 0;
  std::int64_t vocabulary = 0;
};

/// Each row's cross-entropy, from every shard's statistics. Loss and gradient are 0 where the target is ignored.
struct CrossEntropy {
  View logits, targets;
  View statistics;  ///< float32 [shards, rows, 2]
  View losses;      ///< float32 [rows]
  std::int64_t first_id = 0;
  bool gradient = false;  ///< Replaces the logits by `softmax - one_hot(target)`.
};

/// Each row's best columns by `scores + bias`, best first, among the columns of its best groups of consecutive columns.
/// A tie goes to the lower index and a NaN loses, so the choices are always distinct and in range.
struct TopK {
  View scores;               ///< float32 [rows, columns]
  std::optional<View> bias;  ///< float32 [columns]
  View choices;              ///< int32 [rows, k]
  View counts;               ///< int32 [columns]: how often each was chosen.
  std::int64_t groups = 1;
  std::int64_t kept_groups = 1;
  std::int64_t scored_per_group = 1;  ///< A group's score is the sum of its 1 or 2 best.
};

/// `taken[i, j] = whole[i, index[i, j]]`; or, with `put`, `whole` becomes zeros plus `taken` added at those places.
struct TakeAlong {
  View whole;  ///< [rows, columns]
  View index;  ///< int32 [rows, k]; one outside the columns is an `InputError`.
  View taken;  ///< [rows, k]
  bool put = false;
};

/// A stable sort of the keys in `[first_key, first_key + counts.size())`. A key outside `[0, key_limit)` is an
/// `InputError`.
struct SortKeys {
  View keys;    ///< int32 [n]
  View order;   ///< int32 [n]: where each sorted key came from; -1 after the last.
  View places;  ///< int32 [n]: where each key went, or -1 if it is not in the range.
  View counts;  ///< int32, one per key of the range.
  std::int64_t first_key = 0;
  std::int64_t key_limit = 0;
};

/// `out[places[r]] = from[index[r] / divisor]`, times `weights[index[r]]` if there are weights. Without them `from` and
/// `out` have one type, which may be any. An absent `index` or `places` stands for r itself, and an index of -1 gives
/// zeros.
struct GatherRows {
  View from;                    ///< [rows, width]
  std::optional<View> index;    ///< int32 [count]
  std::optional<View> weights;  ///< float32 [rows * divisor]
  View out;                     ///< [count, width], or with `places` any number of rows, of which the others stay.
  std::int64_t divisor = 1;
  std::optional<View> places{};  ///< int32 [count], all different.

  /// How many rows it writes.
  std::int64_t count() const { return places ? places->size() : out.shape[0]; }
};

/// `out[t]` is the sum over j, in order, of `from[places[t, j]]` times `weights[t, j]` if there are weights. A place
/// of -1 adds nothing.
struct SumRows {
  View from;                    ///< [rows, width]
  View places;                  ///< int32 [tokens, k]
  std::optional<View> weights;  ///< float32 [tokens, k]
  View out;                     ///< [tokens, width]
};

/// `out[t, j]` is the dot product of `tokens[t]` and `rows[places[t, j]]`, or 0 for a place of -1.
struct RowDots {
  View tokens;  ///< [tokens, width]
  View rows;    ///< [rows, width]
  View places;  ///< int32 [tokens, k]
  View out;     ///< float32 [tokens, k]
};

/// One step of AdamW with decoupled decay and bias correction, in place. All views are float32.
struct AdamW {
  View weights, grad, first_moment, second_moment;
  float grad_factor = 1;  ///< Multiplies the gradient first.
  double learning_rate = 0, beta1 = 0, beta2 = 0, epsilon = 0, weight_decay = 0;
  std::int64_t step = 1;               ///< Counts from 1.
  std::optional<View> working_copy{};  ///< bfloat16. It gets the new weights too.
};

using Kernel =
    std::variant<Fill, Copy, RandomNormal, Map, MapGradient, Affine, Zip, Reduce, SumSquares, Gemm, BlockStatistic,
                 ScalesFromRange, Quantize, Dequantize, MarkRange, KeepMarked, RmsNorm, RmsNormGradient, Rope, SwiGlu,
                 SwiGluGradient, Attention, AttentionGradient, Lookup, LookupGradient, LogitStatistics, CrossEntropy,
                 AdamW, GroupedGemm, GroupedOuterGemm, TopK, TakeAlong, SortKeys, GatherRows, SumRows, RowDots,
                 CausalConvolution, CausalConvolutionGradient, DeltaRule, DeltaRuleGradient, Merged<Gemm>,
                 Merged<GroupedGemm>, Merged<GroupedOuterGemm>, Encode>;

}  // namespace tessera::detail::kernels
