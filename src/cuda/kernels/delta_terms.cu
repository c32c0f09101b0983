// The terms of each chunk of the delta rule that do not depend on the state. All chunks run at once.

#include "cuda/kernels/delta_chunks.cuh"

namespace tessera::detail::cuda {
namespace {

struct TermsMemory {
  /// Four neighbouring threads read the same column of four rows, which the padding puts in different banks.
  using Matrix = float[delta_chunk][delta_chunk + 8];

  uint4 q[HeadTile::chunks], k[HeadTile::chunks];
  ChunkTerms terms;
  float log_decay[delta_chunk];
  std::int32_t restarts[delta_chunk];
  Matrix l, n;
};

constexpr int threads_per_line = block_size / delta_chunk;

__device__ __forceinline__ float inverse_norm(const HeadTile& tile, int row, const Team& team, float epsilon) {
  float squares = 0;
  for (int index = team.member; index < HeadTile::chunks_in_row; index += team.size)
    squares += fold(each(tile.pack(row, index), [](float x) { return x * x; }), Plus());
  return 1 / sqrtf(team.reduce(squares, Plus()) + epsilon);
}

/// A team for each position.
__device__ __forceinline__ void find_gates(const ChunkedRule& rule, const ChunkPlace& place, TermsMemory& memory, int i,
                                           const Team& team) {
  ChunkGates& gates = memory.terms.gates;
  const bool present = i < place.count;
  if (team.member == 0) {
    const std::int64_t token = place.row * rule.v.positions + place.first + i;
    // Below this bound every decay is zero anyway, and differences of infinities would be NaN.
    memory.log_decay[i] = present ? Larger()(rule.log_decay[rule.gate_at(place, i)], -128.0F) : 0;
    const bool may_restart = present && rule.segments != nullptr && place.first + i > 0;
    memory.restarts[i] = may_restart && rule.segments[token] != rule.segments[token - 1] ? 1 : 0;
    gates.beta[i] = present ? rule.beta[rule.gate_at(place, i)] : 0;
  }
  ptx::finish_copies();
  __syncthreads();
  const float q_inverse = inverse_norm({memory.q}, i, team, rule.epsilon);
  const float k_inverse = inverse_norm({memory.k}, i, team, rule.epsilon);
  if (team.member != 0) return;
  float before = 0, after = 0;
  int restarts_before = 0, restarts_after = 0;
  for (int j = 0; j < delta_chunk; ++j) {
    before += j <= i ? memory.log_decay[j] : 0;
    after += j > i ? memory.log_decay[j] : 0;
    restarts_before += j <= i ? memory.restarts[j] : 0;
    restarts_after += j > i ? memory.restarts[j] : 0;
  }
  gates.log_decay[i] = before;
  gates.restarts[i] = restarts_before;
  gates.q_inverse[i] = present ? q_inverse : 0;
  gates.k_inverse[i] = present ? k_inverse : 0;
  const float from_start = restarts_before == 0 ? expf(before) : 0;
  gates.read[i] = from_start * gates.q_inverse[i] * rule.scale;
  gates.recall[i] = from_start * gates.k_inverse[i];
  gates.write[i] = restarts_after == 0 ? expf(after) * gates.k_inverse[i] : 0;
  if (i == delta_chunk - 1) gates.across = from_start;
}

/// Forward substitution in float32, with a team for each column of N. A thread reads only the rows that it wrote.
__device__ __forceinline__ void solve_column(TermsMemory& memory, int column, const Team& team) {
  const PairTile out{memory.terms.n};
  for (int i = 0; i < delta_chunk; ++i) {
    float earlier = 0;
    for (int m = team.member; m < i; m += team.size) earlier = fmaf(memory.l[i][m], memory.n[m][column], earlier);
    const float value = memory.l[i][column] - team.reduce(earlier, Plus());
    if (i % team.size != team.member) continue;
    memory.n[i][column] = memory.terms.gates.beta[i] * value;
    out.element(i, column) = static_cast<std::uint16_t>(bfloat16_bits(value));
  }
}

__global__ void __launch_bounds__(block_size, fewest_resident_blocks) chunk_terms_kernel(ChunkedRule rule) {
  TermsMemory& memory = *shared_memory<TermsMemory>();
  const ChunkGates& gates = memory.terms.gates;
  const HeadTile q{memory.q}, k{memory.k};
  const int line = static_cast<int>(threadIdx.x / threads_per_line);
  const Team team{static_cast<int>(threadIdx.x % threads_per_line), threads_per_line};
  for (std::int64_t index = blockIdx.x; index < rule.sequences * rule.chunks; index += gridDim.x) {
    const ChunkPlace place = rule.place(index / rule.chunks, static_cast<int>(index % rule.chunks));
    rule.start_load(rule.q, q, place, place.key_head);
    rule.start_load(rule.k, k, place, place.key_head);
    find_gates(rule, place, memory, line, team);
    __syncthreads();

    auto scores = pair_products(q, k), overlaps = pair_products(k, k);
    const int top = warp_rows * own_square_row(), left = delta_chunk / 2 * own_column_half();
    scores.for_each_with(overlaps, [&](float& score, float overlap, int which, int column) {
      const int i = top + sums_row(which), j = left + column;
      const float weight = gates.decay(i, j) * gates.k_inverse[j];
      score = weighted(score * rule.scale * gates.q_inverse[i], weight);
      memory.l[i][j] = j < i ? weighted(overlap * gates.k_inverse[i], weight) : 0;
    });
    scores.store(PairTile{memory.terms.p}, top, left);
    __syncthreads();
    solve_column(memory, line, team);
    __syncthreads();

    for (unsigned i = threadIdx.x; i < sizeof(ChunkTerms) / sizeof(uint4); i += block_size)
      reinterpret_cast<uint4*>(rule.terms + index)[i] = reinterpret_cast<const uint4*>(&memory.terms)[i];
    __syncthreads();
  }
}

}  // namespace

ChunkedRule chunked_rule_of(const kernels::DeltaRule& kernel) {
  const Dims& shape = kernel.v.shape;
  return {.q = kernel.q,
          .k = kernel.k,
          .v = kernel.v,
          .log_decay = kernel.log_decay,
          .beta = kernel.beta,
          .segments = kernel.segments ? kernel.segments->data<std::int32_t>() : nullptr,
          .terms = nullptr,
          .sequences = shape[0] * shape[2],
          .chunks = static_cast<int>(ceil_div(shape[1], delta_chunk)),
          .scale = kernel.scale,
          .epsilon = kernel.epsilon};
}

Array prepare_chunks(ChunkedRule& rule, const Context& context) {
  Array room = context.device.empty(DType::int8, {rule.sequences, rule.chunks, sizeof(ChunkTerms)});
  rule.terms = room.view().data<ChunkTerms>();
  start(context, rule.sequences * rule.chunks, sizeof(TermsMemory), chunk_terms_kernel, rule);
  return room;
}

}  // namespace tessera::detail::cuda
