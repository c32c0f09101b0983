// Takes the delta rule's state, or its gradient, from chunk to chunk. A block has one value head, and each warp keeps
// 16 columns of the state in its registers. So every matrix here is the transpose of the one in delta_chunks.cuh.

#include "cuda/kernels/delta_chunks.cuh"

namespace tessera::detail::cuda {
namespace {

using StateSums = WarpSums<widest_chunked_head>;
using ChunkSums = WarpSums<delta_chunk>;

struct WalkStage {
  uint4 q[HeadTile::chunks], k[HeadTile::chunks], values[HeadTile::chunks];
  ChunkTerms terms;
};

/// Calls `body(place, stage)` for each chunk of a sequence while the next one loads. `values` are v or the output's
/// gradient. A warp whose columns lie beyond those only helps to load.
template <class Body>
__device__ __forceinline__ void walk_chunks(const ChunkedRule& rule, const Heads& values, std::int64_t sequence,
                                            bool backward, const Body& body) {
  WalkStage* stages = shared_memory<WalkStage>();
  const auto place_at = [&](int step) { return rule.place(sequence, backward ? rule.chunks - 1 - step : step); };
  const auto start_load = [&](int step) {
    const ChunkPlace place = place_at(step);
    WalkStage& stage = stages[step % 2];
    rule.start_load(rule.q, {stage.q}, place, place.key_head);
    rule.start_load(rule.k, {stage.k}, place, place.key_head);
    rule.start_load(values, {stage.values}, place, place.head);
    start_plain_load(&stage.terms, rule.terms + place.index, sizeof(ChunkTerms) / sizeof(uint4));
  };
  start_load(0);
  for (int step = 0; step < rule.chunks; ++step) {
    ptx::finish_copies();
    __syncthreads();  // This stage has arrived, and no warp still reads the other.
    if (step + 1 < rule.chunks) start_load(step + 1);
    if (own_warp() * warp_rows < values.width) body(place_at(step), stages[step % 2]);
  }
  __syncthreads();  // The next sequence loads over these stages.
}

__device__ __forceinline__ int own_value_column(int which) { return own_warp() * warp_rows + sums_row(which); }

/// `x` with each position's column times `factor(position)`.
template <class Factor>
__device__ __forceinline__ ChunkSums by_position(ChunkSums x, const Factor& factor) {
  x.for_each([&](float& item, int, int position) { item *= factor(position); });
  return x;
}

/// Writes to an array that is shaped like v.
__device__ __forceinline__ void store_columns(const ChunkSums& x, const Reals& out, const ChunkedRule& rule,
                                              const ChunkPlace& place) {
  const int first = own_lane() % 4 * 2, leading = rule.v.heads * rule.v.width, left = place.count - first;
  // A running offset, or the compiler would keep one for each item in the registers.
  std::int64_t at = rule.v.offset(place.row, place.first + first, place.head) + own_value_column(0);
#pragma unroll
  for (int i = 0; i < delta_chunk / 4; ++i) {
    if (i / 2 * 8 + i % 2 >= left) break;
    out.set(at, x.items[i / 2][i % 2]);
    if (own_value_column(1) < rule.v.width) out.set(at + 8, x.items[i / 2][i % 2 + 2]);
    at += i % 2 == 0 ? leading : 7 * leading;
  }
}

__device__ __forceinline__ void keep_state(const StateSums& state, std::uint16_t* states, const ChunkPlace& place) {
  std::uint16_t* upper = states + (place.index * state_size + own_value_column(0) * std::int64_t{widest_chunked_head});
  state.store_row(0, upper, widest_chunked_head);
  state.store_row(1, upper + std::int64_t{8} * widest_chunked_head, widest_chunked_head);
}

/// `body(item, element)` for each of this lane's items of a state that is stored as [key width, value width].
template <class Body>
__device__ __forceinline__ void with_stored(StateSums& state, float* stored, const ChunkedRule& rule,
                                            const Body& body) {
  float* at = stored + (own_lane() % 4 * 2 * rule.v.width + own_value_column(0));
#pragma unroll
  for (int i = 0; i < widest_chunked_head / 4; ++i) {
    if (i / 2 * 8 >= rule.k.width) break;
    if (own_value_column(0) < rule.v.width) body(state.items[i / 2][i % 2], at[0]);
    if (own_value_column(1) < rule.v.width) body(state.items[i / 2][i % 2 + 2], at[8]);
    at += i % 2 == 0 ? rule.v.width : 7 * rule.v.width;
  }
}

/// With `ForGradient`, `out` gets the errors and `states` each chunk's state. Otherwise `cache` is the decoding state.
template <bool ForGradient>
__global__ void __launch_bounds__(block_size, 1)
    walk_forward_kernel(ChunkedRule rule, Reals out, std::uint16_t* states, float* cache) {
  for (std::int64_t sequence = blockIdx.x; sequence < rule.sequences; sequence += gridDim.x) {
    StateSums state;
    float* stored = ForGradient || cache == nullptr ? nullptr : cache + sequence * rule.k.width * rule.v.width;
    if (stored != nullptr) with_stored(state, stored, rule, [](float& item, float element) { item = element; });
    walk_chunks(rule, rule.v, sequence, false, [&](const ChunkPlace& place, WalkStage& stage) {
      const ChunkGates& gates = stage.terms.gates;
      const HeadTile q{stage.q}, k{stage.k}, v{stage.values};
      if constexpr (ForGradient) keep_state(state, states, place);
      ChunkSums errors;
      errors.add_product<widest_chunked_head>(state, rows_of(k));
      ChunkSums values = ChunkSums::of(columns_of(v, own_warp()));
      errors.for_each_with(
          values, [&](float& item, float value, int, int i) { item = value - weighted(item, gates.recall[i]); });
      errors.add_product<delta_chunk>(by_position(errors, [&](int i) { return -gates.beta[i]; }),
                                      rows_of(PairTile{stage.terms.n}));
      if constexpr (ForGradient) store_columns(errors, out, rule, place);
      const ChunkSums updates = by_position(errors, [&](int i) { return gates.beta[i]; });
      if constexpr (!ForGradient) {
        ChunkSums read;
        read.add_product<widest_chunked_head>(state, rows_of(q));
        read.for_each([&](float& item, int, int i) { item = weighted(item, gates.read[i]); });
        read.add_product<delta_chunk>(updates, rows_of(PairTile{stage.terms.p}));
        store_columns(read, out, rule, place);
      }
      state.for_each([&](float& item, int, int) { item = weighted(item, gates.across); });
      state.add_product<delta_chunk>(by_position(updates, [&](int i) { return gates.write[i]; }), columns_of(k));
    });
    if (stored != nullptr) with_stored(state, stored, rule, [](float item, float& element) { element = item; });
  }
}

__global__ void __launch_bounds__(block_size, 1)
    walk_backward_kernel(ChunkedRule rule, Heads grad, Reals dupdates_out, Reals dv, std::uint16_t* dstates) {
  for (std::int64_t sequence = blockIdx.x; sequence < rule.sequences; sequence += gridDim.x) {
    StateSums dstate;
    walk_chunks(rule, grad, sequence, true, [&](const ChunkPlace& place, WalkStage& stage) {
      const ChunkGates& gates = stage.terms.gates;
      const HeadTile q{stage.q}, k{stage.k}, dout{stage.values};
      keep_state(dstate, dstates, place);
      ChunkSums dupdates;
      dupdates.add_product<widest_chunked_head>(dstate, rows_of(k));
      dupdates.for_each([&](float& item, int, int i) { item = weighted(item, gates.write[i]); });
      dupdates.add_product<delta_chunk>(columns_of(dout, own_warp()), columns_of(PairTile{stage.terms.p}));
      dupdates.add_product<delta_chunk>(by_position(dupdates, [&](int i) { return -gates.beta[i]; }),
                                        columns_of(PairTile{stage.terms.n}));
      store_columns(dupdates, dupdates_out, rule, place);
      const ChunkSums dvalues = by_position(dupdates, [&](int i) { return gates.beta[i]; });
      store_columns(dvalues, dv, rule, place);
      dstate.for_each([&](float& item, int, int) { item = weighted(item, gates.across); });
      dstate.add_product<delta_chunk>(by_position(dvalues, [&](int i) { return -gates.recall[i]; }), columns_of(k));
      dstate.add_product<delta_chunk>(
          by_position(ChunkSums::of(columns_of(dout, own_warp())), [&](int i) { return gates.read[i]; }),
          columns_of(q));
    });
  }
}

}  // namespace

void run_chunks(const kernels::DeltaRule& kernel, const Context& context) {
  ChunkedRule rule = chunked_rule_of(kernel);
  const Array terms = prepare_chunks(rule, context);
  start(context, rule.sequences, 2 * sizeof(WalkStage), walk_forward_kernel<false>, rule, Reals(kernel.out),
        static_cast<std::uint16_t*>(nullptr), kernel.state ? kernel.state->data<float>() : nullptr);
}

void leave_trail(const ChunkedRule& rule, const kernels::DeltaRuleGradient& kernel, const ChunkTrail& trail,
                 const Context& context) {
  const auto as_reals = [&](const Heads& x) { return Reals(View::of(x.data, DType::bfloat16, kernel.grad.shape)); };
  start(context, rule.sequences, 2 * sizeof(WalkStage), walk_forward_kernel<true>, rule, as_reals(trail.errors),
        trail.states, static_cast<float*>(nullptr));
  start(context, rule.sequences, 2 * sizeof(WalkStage), walk_backward_kernel, rule, Heads(kernel.grad),
        as_reals(trail.dupdates), Reals(kernel.dv), trail.dstates);
}

}  // namespace tessera::detail::cuda
