// The gradients of the delta rule's queries, keys and gates. With the states and their gradients known, all chunks run
// at once. In the terms of delta_chunks.cuh, with Z the gradient of beta E:
//
//   X = D * dout (beta E)^T                M = -D * (beta Z) (beta E)^T, below the diagonal
//   dq = a dout S^T + X k                  dk = e beta E dS^T - a beta Z S^T + X^T q + M k + M^T k
//
// A log decay's gradient is the sum over every term that decays across its position.

#include "cuda/kernels/delta_chunks.cuh"

namespace tessera::detail::cuda {
namespace {

struct GradientMemory {
  // The sums that the log decays' gradients are made of, from each warp that has a share in them.
  float of_warps[block_size / warp_size];                   ///< `Team::reduce` uses the start of shared memory.
  float arriving[2][delta_chunk], leaving[4][delta_chunk];  ///< Terms that end at a position, and that start there.
  float to_next_chunk[2][delta_chunk];

  uint4 q[HeadTile::chunks], k[HeadTile::chunks];
  uint4 dout[HeadTile::chunks], errors[HeadTile::chunks], dupdates[HeadTile::chunks];
  uint4 state[StateTile::chunks], dstate[StateTile::chunks];
  uint4 x[PairTile::chunks], m[PairTile::chunks];
};
static_assert(sizeof(GradientMemory) <= 163 << 10, "an A100 has no more shared memory");

struct ChunkGradient {
  ChunkedRule rule;
  Heads grad;
  ChunkTrail trail;
  Floats dq, dk;  ///< Of the normalised ones, for each value head.
  Floats dlog_decay, dbeta;
};

using HalfSums = WarpSums<widest_chunked_head / 2>;

__device__ __forceinline__ int own_position(int which) { return warp_rows * own_square_row() + sums_row(which); }
__device__ __forceinline__ int own_first_key() { return widest_chunked_head / 2 * own_column_half(); }

__device__ __forceinline__ void start_loads(const ChunkGradient& g, const ChunkPlace& place, GradientMemory& memory) {
  const ChunkedRule& rule = g.rule;
  rule.start_load(rule.q, {memory.q}, place, place.key_head);
  rule.start_load(rule.k, {memory.k}, place, place.key_head);
  rule.start_load(g.grad, {memory.dout}, place, place.head);
  rule.start_load(g.trail.errors, {memory.errors}, place, place.head);
  rule.start_load(g.trail.dupdates, {memory.dupdates}, place, place.head);
  const std::int64_t first = place.index * state_size;
  StateTile{memory.state}.start_load(g.trail.states, first, widest_chunked_head, rule.k.width, 0, rule.v.width);
  StateTile{memory.dstate}.start_load(g.trail.dstates, first, widest_chunked_head, rule.k.width, 0, rule.v.width);
}

/// Adds a lane's shares of two positions' sums to this warp's line of `sums`.
__device__ __forceinline__ void add_by_position(float (&sums)[2][delta_chunk], const float (&shares)[2], bool first) {
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const float total = over_row(shares[which], Plus());
    float& sum = sums[own_column_half()][own_position(which)];
    if (own_lane() % 4 == 0) sum = first ? total : sum + total;
  }
}

/// Makes X and M, times the norms' inverses on both sides, and dbeta.
__device__ __forceinline__ void relate_positions(const ChunkGradient& g, const ChunkPlace& place,
                                                 const ChunkGates& gates, GradientMemory& memory) {
  const int left = delta_chunk / 2 * own_column_half();
  auto x = pair_products({memory.dout}, {memory.errors}), m = pair_products({memory.dupdates}, {memory.errors});
  x.for_each_with(m, [&](float& of_read, float& of_update, int which, int column) {
    const int i = own_position(which), j = left + column;
    if (i == j && i < place.count) g.dbeta[g.rule.gate_at(place, i)] = of_update;
    const float weight = gates.decay(i, j) * gates.beta[j] * gates.k_inverse[j];
    of_read = weighted(of_read * g.rule.scale * gates.q_inverse[i], weight);
    of_update = j < i ? weighted(-of_update * gates.beta[i] * gates.k_inverse[i], weight) : 0;
  });
  x.store(PairTile{memory.x}, warp_rows * own_square_row(), left);
  m.store(PairTile{memory.m}, warp_rows * own_square_row(), left);

  auto scores = pair_products({memory.q}, {memory.k}), overlaps = pair_products({memory.k}, {memory.k});
  m.for_each_with(overlaps, [](float& term, float overlap, int, int) { term *= overlap; });
  x.for_each_with(scores, [](float& term, float score, int, int) { term *= score; });
  float arriving[2] = {0, 0};
  x.for_each_with(m, [&](float& term, float other, int which, int column) {
    term = left + column < own_position(which) ? term + other : 0;
    arriving[which] += term;
  });
  add_by_position(memory.arriving, arriving, true);
  x.sum_columns(memory.leaving[own_square_row()] + left);
}

/// This warp's part of `factor(position) * tile state^T`. `shares` gets the dot products of its rows with `along`'s.
template <class Factor>
__device__ __forceinline__ HalfSums through_state(const HeadTile& tile, const StateTile& state, const Factor& factor,
                                                  const HeadTile& along, float (&shares)[2]) {
  HalfSums sums;
  sums.add_product<widest_chunked_head>(rows_of(tile, own_square_row()), columns_of(state, 4 * own_column_half()));
  const float factors[2] = {factor(own_position(0)), factor(own_position(1))};
  sums.for_each([&](float& item, int which, int column) {
    item = weighted(item, factors[which]);
    shares[which] += item * along.at(own_position(which), own_first_key() + column);
  });
  return sums;
}

/// `sums` are of the stored vectors, whose norms count as constants here.
__device__ __forceinline__ void store_terms(HalfSums& sums, const float* inverse_norms, const Floats& out,
                                            const ChunkedRule& rule, const ChunkPlace& place) {
  const float norms[2] = {1 / inverse_norms[own_position(0)], 1 / inverse_norms[own_position(1)]};
  sums.for_each([&](float item, int which, int column) {
    if (own_position(which) < place.count && own_first_key() + column < rule.k.width)
      out[rule.gate_at(place, own_position(which)) * rule.k.width + own_first_key() + column] = item * norms[which];
  });
}

__device__ __forceinline__ void differentiate_heads(const ChunkGradient& g, const ChunkPlace& place,
                                                    const ChunkGates& gates, GradientMemory& memory) {
  const HeadTile q{memory.q}, k{memory.k};
  const PairTile x{memory.x}, m{memory.m};
  const int row = own_square_row(), column = 4 * own_column_half();
  float arriving[2] = {0, 0}, to_next_chunk[2] = {0, 0};
  const auto of_read = [&](int i) { return gates.read[i]; };
  HalfSums dq = through_state({memory.dout}, {memory.state}, of_read, q, arriving);
  dq.add_product<delta_chunk>(rows_of(x, row), columns_of(k, column));
  store_terms(dq, gates.q_inverse, g.dq, g.rule, place);

  const auto of_recall = [&](int i) { return -gates.recall[i] * gates.beta[i]; };
  const auto of_write = [&](int i) { return gates.write[i] * gates.beta[i]; };
  HalfSums dk = through_state({memory.dupdates}, {memory.state}, of_recall, k, arriving);
  HalfSums written = through_state({memory.errors}, {memory.dstate}, of_write, k, to_next_chunk);
  dk.for_each_with(written, [](float& sum, float term, int, int) { sum += term; });
  dk.add_product<delta_chunk>(columns_of(x, row), columns_of(q, column));
  dk.add_product<delta_chunk>(rows_of(m, row), columns_of(k, column));
  dk.add_product<delta_chunk>(columns_of(m, row), columns_of(k, column));
  store_terms(dk, gates.k_inverse, g.dk, g.rule, place);
  add_by_position(memory.arriving, arriving, false);
  add_by_position(memory.to_next_chunk, to_next_chunk, true);
}

__device__ __forceinline__ void differentiate_decays(const ChunkGradient& g, const ChunkPlace& place,
                                                     const ChunkGates& gates, GradientMemory& memory) {
  const StateTile state{memory.state}, dstate{memory.dstate};
  const int own = static_cast<int>(threadIdx.x);
  float through = 0;
  for (int i = own; i < StateTile::chunks; i += block_size) {
    const Pack a = state.pack(0, i), b = dstate.pack(0, i);
    through += fold(tabulate([&](int j) { return a[j] * b[j]; }), Plus());
  }
  // Its barrier also makes every warp's sums visible.
  double total = weighted(Team{own, block_size}.reduce(through, Plus()), gates.across);
  if (own >= place.count) return;
  for (int i = 0; i < own; ++i) total += memory.to_next_chunk[0][i] + memory.to_next_chunk[1][i];
  for (int i = own; i < delta_chunk; ++i) {
    total += memory.arriving[0][i] + memory.arriving[1][i];
    for (const auto& leaving : memory.leaving) total -= leaving[i];
  }
  const bool restarts = place.first + own == 0 || gates.restarts[own] != (own > 0 ? gates.restarts[own - 1] : 0);
  g.dlog_decay[g.rule.gate_at(place, own)] = restarts ? 0 : static_cast<float>(total);
}

__global__ void __launch_bounds__(block_size, 1) chunk_gradient_kernel(ChunkGradient g) {
  GradientMemory& memory = *shared_memory<GradientMemory>();
  const int chunks = g.rule.chunks;
  for (std::int64_t index = blockIdx.x; index < g.rule.sequences * chunks; index += gridDim.x) {
    const ChunkPlace place = g.rule.place(index / chunks, static_cast<int>(index % chunks));
    const ChunkGates& gates = g.rule.terms[index].gates;
    start_loads(g, place, memory);
    ptx::finish_copies();
    __syncthreads();
    relate_positions(g, place, gates, memory);
    __syncthreads();
    differentiate_heads(g, place, gates, memory);
    differentiate_decays(g, place, gates, memory);
    __syncthreads();
  }
}

}  // namespace

std::size_t chunk_shared_bytes() { return sizeof(GradientMemory); }

void run_chunks(const kernels::DeltaRuleGradient& kernel, const Context& context) {
  const kernels::DeltaRule& forward = kernel.forward;
  Device& device = context.device;
  ChunkedRule rule = chunked_rule_of(forward);
  const Array terms = prepare_chunks(rule, context);
  const Array errors = device.empty(DType::bfloat16, forward.v.shape),
              dupdates = device.empty(DType::bfloat16, forward.v.shape);
  const Array states = device.empty(DType::bfloat16, {2, rule.sequences * rule.chunks, state_size});
  const ChunkTrail trail{errors.view(), dupdates.view(), states.view().at(0).data<std::uint16_t>(),
                         states.view().at(1).data<std::uint16_t>()};
  leave_trail(rule, kernel, trail, context);

  const Array like_keys = device.empty(DType::float32, {2, forward.beta.size() * forward.k.shape[3]});
  const View dq = like_keys.view().at(0), dk = like_keys.view().at(1);
  start(context, rule.sequences * rule.chunks, sizeof(GradientMemory), chunk_gradient_kernel,
        ChunkGradient{rule, kernel.grad, trail, dq, dk, kernel.dlog_decay, kernel.dbeta});
  differentiate_norm(forward.q, 1, forward.epsilon, dq, kernel.dq, context);
  differentiate_norm(forward.k, 1, forward.epsilon, dk, kernel.dk, context);
}

}  // namespace tessera::detail::cuda
