#pragma once
// The gated delta rule in chunks of 64 positions: what its kernels share.
//
// In a chunk that starts from the state S, with q and k normalised, let D[i, j] be the decay from position j to i, a[i]
// that from the start, and e[j] that to the end. Each is zero across a change of segment. Then
//
//   L = D * k k^T, below the diagonal     N = (1 + L beta)^-1 L     P = D * q k^T, on and below it
//   R = v - a k S                         E = R - N beta R, which is each position's error v - S^T k
//   out = a q S + P beta E                next S = a[63] S + (e k)^T beta E
//
// The tensor cores get q and k as they are stored, which is exact, and their norms go into the other factor.

#include "cuda/delta_rule.hpp"
#include "cuda/kernels/tensor_cores.cuh"

namespace tessera::detail::cuda {

using HeadTile = SharedTile<delta_chunk, widest_chunked_head>;
using PairTile = SharedTile<delta_chunk, delta_chunk>;
using StateTile = SharedTile<widest_chunked_head, widest_chunked_head>;  ///< Transposed: a row for each value column.
inline constexpr std::int64_t state_size = std::int64_t{widest_chunked_head} * widest_chunked_head;

/// One number for each position of a chunk. Beyond a row's end, `beta` and the norms' inverses are zero.
struct alignas(16) ChunkGates {
  float log_decay[delta_chunk];        ///< Summed from the chunk's start.
  std::int32_t restarts[delta_chunk];  ///< The changes of segment so far.
  float beta[delta_chunk], q_inverse[delta_chunk], k_inverse[delta_chunk];
  /// The factors that make `a q`, `a k` and `e k` from the stored vectors.
  float read[delta_chunk], recall[delta_chunk], write[delta_chunk];
  float across;  ///< a[63]

  __device__ __forceinline__ float decay(int to, int from) const {
    return from <= to && restarts[from] == restarts[to] ? expf(log_decay[to] - log_decay[from]) : 0;
  }
};

/// What a chunk needs that does not depend on the state.
struct ChunkTerms {
  ChunkGates gates;
  uint4 n[PairTile::chunks], p[PairTile::chunks];  ///< As tiles hold them.
};

/// One chunk of one value head.
struct ChunkPlace {
  std::int64_t index, row;
  int head, key_head, first, count;
};

struct ChunkedRule {
  Heads q, k, v;
  Floats log_decay, beta;
  const std::int32_t* segments;
  ChunkTerms* terms;
  std::int64_t sequences;  ///< The value heads of the whole batch.
  int chunks;              ///< In each.
  float scale, epsilon;

  __device__ __forceinline__ ChunkPlace place(std::int64_t sequence, int chunk) const {
    const int head = static_cast<int>(sequence % v.heads), first = chunk * delta_chunk;
    return {sequence * chunks + chunk,
            sequence / v.heads,
            head,
            head / (v.heads / k.heads),
            first,
            std::min(v.positions - first, int{delta_chunk})};
  }

  /// Among [batch, length, value heads].
  __device__ __forceinline__ std::int64_t gate_at(const ChunkPlace& place, int i) const {
    return (place.row * v.positions + place.first + i) * v.heads + place.head;
  }

  __device__ __forceinline__ void start_load(const Heads& from, const HeadTile& tile, const ChunkPlace& place,
                                             int head) const {
    from.start_load(tile, place.row, place.first, head, {0, v.positions});
  }
};

/// The block starts to copy `count` times 16 bytes to shared memory.
__device__ __forceinline__ void start_plain_load(void* to, const void* from, int count) {
  for (int i = static_cast<int>(threadIdx.x); i < count; i += block_size)
    ptx::start_copy(static_cast<uint4*>(to) + i, static_cast<const uint4*>(from) + i, true);
}

/// In a product of 64 rows, each warp has 16 of them and half of the columns.
__device__ __forceinline__ int own_square_row() { return own_warp() % 4; }
__device__ __forceinline__ int own_column_half() { return own_warp() / 4; }

/// This warp's part of `a b^T`.
__device__ __forceinline__ WarpSums<delta_chunk / 2> pair_products(const HeadTile& a, const HeadTile& b) {
  WarpSums<delta_chunk / 2> sums;
  sums.add_product<widest_chunked_head>(rows_of(a, own_square_row()), rows_of(b, 2 * own_column_half()));
  return sums;
}

/// Fills `rule.terms`, and returns the array that holds them.
Array prepare_chunks(ChunkedRule& rule, const Context& context);
ChunkedRule chunked_rule_of(const kernels::DeltaRule& kernel);

/// What the walks through the chunks leave for the gradient, in bfloat16.
struct ChunkTrail {
  Heads errors, dupdates;           ///< Shaped like v: E, and the gradient of beta E.
  std::uint16_t *states, *dstates;  ///< For each chunk, transposed: S at its start, and the gradient of S at its end.
};

/// Walks forward and backward. That fills `trail`, and writes dv.
void leave_trail(const ChunkedRule& rule, const kernels::DeltaRuleGradient& kernel, const ChunkTrail& trail,
                 const Context& context);

}  // namespace tessera::detail::cuda
