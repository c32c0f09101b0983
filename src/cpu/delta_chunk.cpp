#include "cpu/delta_chunk.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/float_runs.hpp"

namespace tessera::detail::cpu {
namespace {

/// Drops a decay that is too small to matter, before products with it turn subnormal and slow.
float unless_negligible(float decay) { return decay < 0x1p-60F ? 0 : decay; }

}  // namespace

DeltaSizes::DeltaSizes(const kernels::DeltaRule& kernel, const Context& context)
    : length(kernel.q.shape[1]),
      key_heads(kernel.q.shape[2]),
      groups(kernel.q.shape[0] * key_heads),
      members(key_heads == 0 ? 0 : kernel.v.shape[2] / key_heads),
      key_dim(kernel.q.shape[3]),
      value_dim(kernel.v.shape[3]),
      rows(std::min(length, delta_chunk_length)),
      padded_key_dim(round_up(key_dim, tile_math().lanes)),
      padded_value_dim(round_up(value_dim, tile_math().lanes)),
      padded_rows(round_up(rows, tile_math().lanes)),
      multiply(context, {&kernel.q, &kernel.k, &kernel.v}) {}

int DeltaSizes::useful_threads(const Context& context) const {
  return groups * members * length * state_floats() > 4 * task_elements ? context.threads : 1;
}

std::int64_t DeltaChunk::scratch_floats(const DeltaSizes& sizes) {
  return sizes.rows * (2 * sizes.padded_key_dim + 5 * sizes.padded_rows + 2 * sizes.padded_value_dim) +
         sizes.key_dim * sizes.padded_rows;
}

DeltaChunk::DeltaChunk(const kernels::DeltaRule& rule, const DeltaSizes& problem, std::int64_t group,
                       ScratchCursor& scratch)
    : kernel(rule),
      sizes(problem),
      tiles(tile_math()),
      math(row_math()),
      q(scratch.take(sizes.rows, sizes.padded_key_dim)),
      k(scratch.take(sizes.rows, sizes.padded_key_dim)),
      key_scores(scratch.take(sizes.rows, sizes.padded_rows)),
      query_scores(scratch.take(sizes.rows, sizes.padded_rows)),
      decay(scratch.take(sizes.rows, sizes.padded_rows)),
      interference(scratch.take(sizes.rows, sizes.padded_rows)),
      mixing(scratch.take(sizes.rows, sizes.padded_rows)),
      recalled(scratch.take(sizes.rows, sizes.padded_value_dim)),
      errors(scratch.take(sizes.rows, sizes.padded_value_dim)),
      first_token_(group / sizes.key_heads * sizes.length),
      head_(group % sizes.key_heads),
      transposed_keys_(scratch.take(sizes.key_dim, sizes.padded_rows)) {
  std::fill_n(q.data, scratch_floats(sizes), 0.0F);
}

bool DeltaChunk::starts_document(std::int64_t position) const {
  if (position == 0) return !kernel.state;
  if (!kernel.segments) return false;
  const std::int32_t* segment = kernel.segments->data<std::int32_t>() + first_token_ + position;
  return segment[0] != segment[-1];
}

DeltaSpan DeltaChunk::span_from(std::int64_t first) const {
  std::int64_t end = first + 1;
  while (end < sizes.length && end % delta_chunk_length != 0 && !starts_document(end)) ++end;
  return {first, end - first, starts_document(first)};
}

DeltaSpan DeltaChunk::span_until(std::int64_t end) const {
  std::int64_t first = end - 1;
  while (first % delta_chunk_length != 0 && !starts_document(first)) --first;
  return {first, end - first, starts_document(first)};
}

void DeltaChunk::multiply(const PaddedRows& a, std::int64_t depth, const PaddedRows& b, const PaddedRows& c,
                          bool accumulate) const {
  sizes.multiply({span.count, depth, c.stride, a.data, a.stride, 1, b.data, b.stride, c.data, c.stride, accumulate});
}

void DeltaChunk::add_transposed_product(const PaddedRows& a, std::int64_t rows, const PaddedRows& b,
                                        const PaddedRows& c, const float* c_factor) const {
  sizes.multiply(
      {rows, span.count, c.stride, a.data, 1, a.stride, b.data, b.stride, c.data, c.stride, true, c_factor, 0});
}

void DeltaChunk::read_normalized(const View& view, float gain, const PaddedRows& to, PerRow& factors) const {
  const std::int64_t width = sizes.key_dim;
  for (std::int64_t i = 0; i < span.count; ++i) {
    const float* x = read_floats(view, key_row(i) * width, width, to.row(i));
    factors[i] = gain / std::sqrt(static_cast<float>(math.dot(x, x, width)) + kernel.epsilon);
    math.affine(x, factors[i], 0, to.row(i), width);
  }
}

void DeltaChunk::read_keys(const DeltaSpan& chunk) {
  span = chunk;
  read_normalized(kernel.q, kernel.scale, q, q_factors);
  read_normalized(kernel.k, 1, k, k_factors);
}

void DeltaChunk::score(bool with_queries) {
  tiles.transpose(k.data, k.stride, transposed_keys_.data, transposed_keys_.stride, span.count, sizes.key_dim);
  multiply(k, sizes.key_dim, transposed_keys_, key_scores, false);
  if (with_queries) multiply(q, sizes.key_dim, transposed_keys_, query_scores, false);
}

// Running products keep every factor below 1, and lose none of the precision that differences of summed logs would.
void DeltaChunk::read_gates(std::int64_t member) {
  for (std::int64_t i = 0; i < span.count; ++i) {
    beta[i] = kernel.beta.data<float>()[value_row(i, member)];
    const float step = unless_negligible(std::exp(kernel.log_decay.data<float>()[value_row(i, member)]));
    kept[i] = i == 0 ? step : unless_negligible(kept[i - 1] * step);
    float* row = decay.row(i);
#pragma omp simd
    for (std::int64_t j = 0; j < i; ++j) row[j] = unless_negligible(row[j - decay.stride] * step);
    row[i] = 1;
  }
}

void DeltaChunk::weigh_keys() {
  for (std::int64_t i = 1; i < span.count; ++i)
    math.normalize(decay.row(i), -beta[i], key_scores.row(i), interference.row(i), interference.stride);
}

void DeltaChunk::weigh_queries() {
  math.zip(kernels::BinaryOp::multiply, decay.data, query_scores.data, mixing.data, span.count * mixing.stride);
}

void DeltaChunk::recall(std::int64_t member, const PaddedRows& state) {
  const std::int64_t width = sizes.value_dim;
  multiply(k, span.restarts ? 0 : sizes.key_dim, state, recalled, false);
  for (std::int64_t i = 0; i < span.count; ++i) {
    widen(kernel.v.data() + value_row(i, member) * width * size_of(kernel.v.dtype), kernel.v.dtype, errors.row(i),
          width);
    math.add_scaled(recalled.row(i), -kept[i], errors.row(i), width);
  }
}

void DeltaChunk::solve(const PaddedRows& updates) const {
  for (std::int64_t i = 0; i < span.count; ++i) {
    math.affine(errors.row(i), beta[i], 0, updates.row(i), updates.stride);
    tiles.multiply(
        {1, i, updates.stride, interference.row(i), 0, 1, updates.data, updates.stride, updates.row(i), 0, true});
  }
}

void DeltaChunk::decay_to_end(const PaddedRows& from, const PaddedRows& to) const {
  for (std::int64_t i = 0; i < span.count; ++i)
    math.affine(from.row(i), decay.row(span.count - 1)[i], 0, to.row(i), to.stride);
}

void DeltaChunk::advance(const PaddedRows& updates, const PaddedRows& state) const {
  decay_to_end(updates, errors);
  if (span.restarts) std::fill_n(state.data, sizes.state_floats(), 0.0F);
  add_transposed_product(k, sizes.key_dim, errors, state, &kept[span.count - 1]);
}

}  // namespace tessera::detail::cpu
