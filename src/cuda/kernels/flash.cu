// Flash attention on the tensor cores. A block owns 128 positions of one head, and each of its warps 16 of those.
//
// The backward pass makes the scores twice: for dq with the queries resident, and for dk and dv with the keys resident.
// So every sum has one owner, and repeats without atomics or a workspace.

#include "cuda/attention/flash.hpp"

#include <numbers>

#include "cuda/kernels/attention_mask.cuh"

namespace tessera::detail::cuda {
namespace {

constexpr float log2_e = std::numbers::log2e_v<float>;

/// The queries with the output's gradient, or the keys with the values.
struct FlashSide {
  Heads scored, weighted;
};

struct FlashProblem {
  AttentionMask mask;
  FlashSide resident, streamed;
  Heads first_result, second_result;  ///< The output or dq, twice; or dk and dv.
  float *log_sum_exp, *means;         ///< [batch, heads, length]. A mean is that of the probabilities' gradients.
  std::int64_t batch;
  float scale, cap;

  __host__ __device__ __forceinline__ std::int64_t items() const {
    return batch * mask.blocks() * resident.scored.heads;
  }
};

/// One block's work. Heads that share their keys are neighbours, and so meet them in the L2 cache.
struct FlashItem {
  std::int64_t row;
  int head, first, warp_first;
  Interval span, warp_band;
  Sight sights[2];

  /// Under a causal mask the last queries and the first keys have the most work, so those start first.
  __device__ __forceinline__ FlashItem(const FlashProblem& p, std::int64_t index, bool of_keys)
      : row(index / p.resident.scored.heads % p.batch), head(static_cast<int>(index % p.resident.scored.heads)) {
    const int turn = static_cast<int>(index / p.resident.scored.heads / p.batch);
    const int block = of_keys ? turn : p.mask.blocks() - 1 - turn;
    first = block * resident_rows;
    warp_first = first + own_warp() * warp_rows;
    span = p.mask.span(row, block);
    warp_band = p.mask.band(warp_first, warp_rows);
    sights[0] = p.mask.sight(row, position(0));
    sights[1] = p.mask.sight(row, position(1));
  }

  __device__ __forceinline__ int position(int which) const { return warp_first + sums_row(which); }
};

/// The tiles in a block's shared memory: the resident ones, and two stages of `Step` streamed positions.
template <int Width, int VWidth, int Step, bool KeepsWeighted>
struct FlashTiles {
  using Scored = SharedTile<Step, Width>;
  using Weighted = SharedTile<Step, VWidth>;
  static constexpr std::size_t stage_chunks = Scored::chunks + Weighted::chunks;
  static constexpr std::size_t bytes =
      sizeof(uint4) * 2 * stage_chunks + sizeof(std::uint16_t) * resident_rows * (Width + (KeepsWeighted ? VWidth : 0));

  SharedTile<resident_rows, Width> scored{shared_memory<uint4>() + 2 * stage_chunks};
  SharedTile<resident_rows, VWidth> weighted{scored.data + decltype(scored)::chunks};

  /// Loads the item's resident tiles. Then calls `body(head, positions, scored, weighted)` for each streamed tile of
  /// `heads` that this warp may see, while the next one loads.
  template <class Body>
  __device__ __forceinline__ void stream(const FlashProblem& p, const FlashItem& item, const Interval& heads,
                                         const Body& body) const {
    if (item.span.empty() || heads.empty()) return;
    const auto stage = [](int index) { return shared_memory<uint4>() + index * stage_chunks; };
    const auto start_load = [&](int index, int head, int first) {
      p.streamed.scored.start_load(Scored{stage(index)}, item.row, first, head, item.span);
      p.streamed.weighted.start_load(Weighted{stage(index) + Scored::chunks}, item.row, first, head, item.span);
    };
    p.resident.scored.start_load(scored, item.row, item.first, item.head, p.mask.resident.live);
    if (KeepsWeighted) p.resident.weighted.start_load(weighted, item.row, item.first, item.head, p.mask.resident.live);
    start_load(0, heads.from, item.span.from);
    for (int head = heads.from, first = item.span.from, index = 0; head < heads.to; index ^= 1) {
      const bool ends_head = first + Step >= item.span.to;
      const int next_head = ends_head ? head + 1 : head, next_first = ends_head ? item.span.from : first + Step;
      ptx::finish_copies();
      __syncthreads();  // This stage has arrived, and no warp still reads the other.
      if (next_head < heads.to) start_load(index ^ 1, next_head, next_first);
      const Interval positions{first, first + Step};
      if (!positions.within(item.warp_band).empty())
        body(head, positions, Scored{stage(index)}, Weighted{stage(index) + Scored::chunks});
      head = next_head;
      first = next_first;
    }
    __syncthreads();  // The next item loads over these tiles.
  }
};

/// Turns products into scores in base 2, with minus infinity where the mask hides them.
template <int Step>
__device__ __forceinline__ void make_scores(WarpSums<Step>& scores, const FlashProblem& p, const FlashItem& item,
                                            const Interval& tile) {
  if (p.cap != 0) {
    const float slope = p.scale / p.cap;
    scores.for_each([&](float& score, int, int) { score = p.cap * log2_e * tanhf(score * slope); });
  } else {
    scores.for_each([&](float& score, int, int) { score *= p.scale * log2_e; });
  }
  if (p.mask.sees_all(item.sights[0], tile) && p.mask.sees_all(item.sights[1], tile)) return;
  scores.for_each([&](float& score, int which, int column) {
    if (!p.mask.sees(item.sights[which], item.row, tile.from + column)) score = -infinity;
  });
}

template <int Width, int VWidth>
using ForwardTiles = FlashTiles<Width, VWidth, (Width <= 128 ? 64 : 32), false>;

template <int Width, int VWidth>
__global__ void __launch_bounds__(block_size, 1) flash_kernel(FlashProblem p) {
  const ForwardTiles<Width, VWidth> tiles;
  constexpr int step = ForwardTiles<Width, VWidth>::Scored::chunks * pack_size / Width;
  const Heads& q = p.resident.scored;
  for (std::int64_t index = blockIdx.x; index < p.items(); index += gridDim.x) {
    const FlashItem item(p, index, false);
    const int kv_head = item.head / (q.heads / p.streamed.scored.heads);
    WarpSums<VWidth> out;
    float largest[2] = {-infinity, -infinity}, totals[2] = {0, 0};
    tiles.stream(p, item, {kv_head, kv_head + 1}, [&](int, const Interval& tile, const auto& keys, const auto& values) {
      WarpSums<step> scores;
      scores.template add_product<Width>(rows_of(tiles.scored, own_warp()), rows_of(keys));
      make_scores(scores, p, item, tile);
      float reference[2] = {largest[0], largest[1]}, decay[2];
      scores.for_each([&](float score, int which, int) { reference[which] = fmaxf(reference[which], score); });
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        const float most = over_row(reference[which], Larger());
        reference[which] = most == -infinity ? 0 : most;
        decay[which] = exp2f(largest[which] - reference[which]);
        largest[which] = most;
        totals[which] *= decay[which];
      }
      scores.for_each([&](float& score, int which, int) {
        score = exp2f(score - reference[which]);
        totals[which] += score;
      });
      out.for_each([&](float& sum, int which, int) { sum *= decay[which]; });
      out.template add_product<step>(scores, columns_of(values));
    });
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const float total = over_row(totals[which], Plus());
      if (own_lane() % 4 == 0 && item.position(which) < q.positions) {
        p.log_sum_exp[(item.row * q.heads + item.head) * q.positions + item.position(which)] =
            fmaf(largest[which], std::numbers::ln2_v<float>, logf(total));
      }
      totals[which] = total == 0 ? 0 : 1 / total;
    }
    out.for_each([&](float& sum, int which, int) { sum = weighted(sum, totals[which]); });
    p.first_result.store(out, item.row, item.warp_first, item.head);
  }
}

/// The sums for wide heads' dk and dv do not fit in the registers together.
enum class Wanted : std::uint8_t { dq, dk, dv, dk_and_dv };

constexpr int backward_step = 32;
template <int Width, int VWidth>
using BackwardTiles = FlashTiles<Width, VWidth, backward_step, true>;

template <int Width, int VWidth, Wanted What>
__global__ void __launch_bounds__(block_size, 1) flash_gradient_kernel(FlashProblem p) {
  constexpr bool of_keys = What != Wanted::dq, of_scores = What != Wanted::dv;
  constexpr bool of_values = What == Wanted::dv || What == Wanted::dk_and_dv;
  const BackwardTiles<Width, VWidth> tiles;
  const int heads = (of_keys ? p.streamed : p.resident).scored.heads;
  const int members = heads / (of_keys ? p.resident : p.streamed).scored.heads;
  const int length = (of_keys ? p.streamed : p.resident).scored.positions;
  [[maybe_unused]] const float inverse_cap = p.cap != 0 ? 1 / (p.cap * log2_e) : 0;
  for (std::int64_t index = blockIdx.x; index < p.items(); index += gridDim.x) {
    const FlashItem item(p, index, of_keys);
    const int first_head = of_keys ? item.head * members : item.head / members;
    WarpSums<Width> dscored;
    WarpSums<VWidth> dvalues;
    const auto add_tile = [&](int head, const Interval& tile, const auto& scored, const auto& weighted) {
      const std::int64_t statistics = (item.row * heads + (of_keys ? head : item.head)) * length;
      [[maybe_unused]] const float *log_sum_exp = p.log_sum_exp + statistics, *means = p.means + statistics;
      WarpSums<backward_step> scores, changes;
      scores.add_product<Width>(rows_of(tiles.scored, own_warp()), rows_of(scored));
      if constexpr (of_scores) changes.add_product<VWidth>(rows_of(tiles.weighted, own_warp()), rows_of(weighted));
      make_scores(scores, p, item, tile);
      scores.for_each_with(changes, [&](float& score, float& change, int which, int column) {
        const int query = std::min(of_keys ? tile.from + column : item.position(which), length - 1);
        const float probability = score == -infinity ? 0 : exp2f(fmaf(log_sum_exp[query], -log2_e, score));
        if constexpr (of_scores) {
          const float saturation = score * inverse_cap, slope = p.scale * (1 - saturation * saturation);
          change = cuda::weighted((change - means[query]) * slope, probability);
        }
        score = probability;
      });
      if constexpr (of_values) dvalues.template add_product<backward_step>(scores, columns_of(weighted));
      if constexpr (of_scores) dscored.template add_product<backward_step>(changes, columns_of(scored));
    };
    tiles.stream(p, item, {first_head, first_head + (of_keys ? members : 1)}, add_tile);
    if constexpr (of_scores) p.first_result.store(dscored, item.row, item.warp_first, item.head);
    if constexpr (of_values) p.second_result.store(dvalues, item.row, item.warp_first, item.head);
  }
}

/// `means[row, head, position]` is the dot product of the output and its gradient.
void find_means(const kernels::AttentionGradient& kernel, float* means, const Context& context) {
  const Reals out = kernel.forward.out, grad = kernel.grad;
  const std::int64_t length = kernel.grad.shape[1], heads = kernel.grad.shape[2], width = kernel.grad.shape[3];
  for_each_team(context, kernel.forward.log_sum_exp.size(), width, [=] __device__(std::int64_t line, const Team& team) {
    const double mean = team.sum(width, [&](std::int64_t column, int count) {
      const Pack a = out.load(line * width + column, count), b = grad.load(line * width + column, count);
      return tabulate([&](int i) { return a[i] * b[i]; });
    });
    const std::int64_t row = line / heads / length, position = line / heads % length;
    if (team.member == 0) means[(row * heads + line % heads) * length + position] = static_cast<float>(mean);
  });
}

/// The kernels for heads of up to some widths.
struct FlashKernels {
  using Kernel = void (*)(FlashProblem);

  std::size_t forward_bytes, backward_bytes;
  Kernel forward, dq, dk, dv;  ///< If `dv` is null, `dk` makes both.

  template <int Width, int VWidth>
  static FlashKernels of() {
    FlashKernels all{ForwardTiles<Width, VWidth>::bytes, BackwardTiles<Width, VWidth>::bytes,
                     flash_kernel<Width, VWidth>, flash_gradient_kernel<Width, VWidth, Wanted::dq>};
    if constexpr (Width <= 128) {
      all.dk = flash_gradient_kernel<Width, VWidth, Wanted::dk_and_dv>;
    } else {
      all.dk = flash_gradient_kernel<Width, VWidth, Wanted::dk>;
      all.dv = flash_gradient_kernel<Width, VWidth, Wanted::dv>;
    }
    return all;
  }

  static FlashKernels of(const kernels::Attention& kernel) {
    const std::int64_t width = kernel.k.shape[3], v_width = kernel.v.shape[3];
    if (v_width > 128 || width > 192) return of<256, 256>();
    if (width > 128) return of<192, 128>();
    return std::max(width, v_width) > 64 ? of<128, 128>() : of<64, 64>();
  }
};

}  // namespace

bool flash_fits(const kernels::Attention& kernel, const Context& context) {
  return FlashKernels::of(kernel).backward_bytes <= context.shared_bytes &&
         std::max(kernel.q.shape[1], kernel.k.shape[1]) < most_positions;
}

void attend_in_flash(const kernels::Attention& kernel, const Context& context) {
  FlashProblem problem{.mask = AttentionMask::of_queries(kernel),
                       .resident = {kernel.q, kernel.out},
                       .streamed = {kernel.k, kernel.v},
                       .first_result = kernel.out,
                       .second_result = kernel.out,
                       .log_sum_exp = kernel.log_sum_exp.data<float>(),
                       .means = nullptr,
                       .batch = kernel.q.shape[0],
                       .scale = kernel.scale,
                       .cap = kernel.soft_cap};
  const Array spans = find_spans(problem.mask, problem.batch, context);
  const FlashKernels kernels = FlashKernels::of(kernel);
  start(context, problem.items(), kernels.forward_bytes, kernels.forward, problem);
}

void attend_in_flash(const kernels::AttentionGradient& kernel, const Context& context) {
  const kernels::Attention& forward = kernel.forward;
  const Array means = context.device.empty(DType::float32, forward.log_sum_exp.shape);
  find_means(kernel, means.view().data<float>(), context);
  const FlashKernels kernels = FlashKernels::of(forward);
  FlashProblem problem{.mask = AttentionMask::of_queries(forward),
                       .resident = {forward.q, kernel.grad},
                       .streamed = {forward.k, forward.v},
                       .first_result = kernel.dq,
                       .second_result = kernel.dv,
                       .log_sum_exp = forward.log_sum_exp.data<float>(),
                       .means = means.view().data<float>(),
                       .batch = forward.q.shape[0],
                       .scale = forward.scale,
                       .cap = forward.soft_cap};
  const Array query_spans = find_spans(problem.mask, problem.batch, context);
  start(context, problem.items(), kernels.backward_bytes, kernels.dq, problem);

  problem.mask = AttentionMask::of_keys(forward);
  std::swap(problem.resident, problem.streamed);
  problem.first_result = kernel.dk;
  const Array key_spans = find_spans(problem.mask, problem.batch, context);
  start(context, problem.items(), kernels.backward_bytes, kernels.dk, problem);
  if (kernels.dv != nullptr) start(context, problem.items(), kernels.backward_bytes, kernels.dv, problem);
}

}  // namespace tessera::detail::cuda
