// The gradients' norm and AdamW, each over any number of tensors at once.

#include <span>
#include <vector>

#include "cuda/kernels/loops.cuh"
#include "cuda/kernels/positions.cuh"
#include "runtime/adamw_factors.hpp"
#include "runtime/stochastic_rounding.hpp"

namespace tessera::detail::cuda {
namespace {

/// The consecutive elements of one tensor that a team takes.
constexpr std::int64_t chunk_elements = 16384;

/// Tensors cut into chunks. It is too long for a kernel's arguments, so it is uploaded.
template <class Tensor>
class ChunkTable {
 public:
  struct Entry {
    Tensor tensor;
    std::int64_t size, first_chunk;
  };

  void add(const Tensor& tensor, std::int64_t size) {
    if (size > 0) entries_.push_back({tensor, size, chunks_});
    chunks_ += ceil_div(size, chunk_elements);
    longest_ = std::max(longest_, size);
  }
  std::int64_t chunks() const { return chunks_; }

  /// A team for each `body(tensor, first, length, chunk, team)`.
  template <class Body>
  void for_each_chunk(const Context& context, const Body& body) const {
    const auto bytes = std::as_bytes(std::span(entries_));
    const Array room = context.device.empty(DType::int8, Dims{static_cast<std::int64_t>(bytes.size())});
    context.device.write(bytes, room);
    const auto* entries = reinterpret_cast<const Entry*>(room.view().data());
    const std::int64_t count = std::ssize(entries_);
    for_each_team(context, chunks_, longest_, [=] __device__(std::int64_t chunk, const Team& team) {
      const Entry& entry = entries[last_at_most(count, chunk, [=](std::int64_t i) { return entries[i].first_chunk; })];
      const std::int64_t first = (chunk - entry.first_chunk) * chunk_elements;
      body(entry.tensor, first, std::min(+chunk_elements, entry.size - first), chunk, team);
    });
  }

 private:
  std::vector<Entry> entries_;
  std::int64_t chunks_ = 0, longest_ = 0;
};

struct NoiseSource {
  PartOfWhole part;
  std::uint64_t seed;

  static NoiseSource of(const kernels::RoundingNoise& noise, const View& view) {
    return {PartOfWhole::of({noise.origin, view.shape}, noise.whole), noise.seed};
  }
  __device__ __forceinline__ Eight<std::uint64_t> bits(std::int64_t first) const {
    const Eight<std::uint64_t> positions = part.positions(first);
    return tabulate([&](int i) { return rounding_bits(seed, positions[i]); });
  }
};

__device__ __forceinline__ Pack with_rounding_noise(const Pack& x, const Eight<std::uint64_t>& bits, int shift) {
  return tabulate(
      [&](int i) { return __uint_as_float(rounded_stochastically(__float_as_uint(x[i]), bits[i] >> shift)); });
}

struct AdamWTensors {
  Floats weights, grad;
  Reals first_moment, second_moment, copy;
  AdamWFactors by;
  const float* squared_norm;
  double clip_norm;

  __device__ __forceinline__ void update(std::int64_t at, int count, float grad_factor,
                                         const NoiseSource& noise) const {
    const Pack g = each(grad.load(at, count), [&](float value) { return value * grad_factor; });
    const Pack w = weights.load(at, count), m = first_moment.load(at, count), v = second_moment.load(at, count);
    const Pack first = tabulate([&](int i) { return fmaf(g[i] - m[i], by.first_rate, m[i]); });
    const Pack second = tabulate([&](int i) { return fmaf(g[i] * by.second_rate, g[i], v[i] * by.beta2); });
    const Pack updated = tabulate([&](int i) {
      const float denominator = fmaf(sqrtf(second[i]), by.root_correction, by.epsilon);
      return fmaf(-by.step_size, first[i] / denominator, w[i] * by.weight);
    });
    weights.store(at, count, updated);
    if (copy.narrow) copy.store(at, count, updated);
    if (!first_moment.narrow) {
      first_moment.wide.store(at, count, first);
      return second_moment.wide.store(at, count, second);
    }
    const Eight<std::uint64_t> bits = noise.bits(at);
    first_moment.store(at, count, with_rounding_noise(first, bits, 0));
    second_moment.store(at, count, with_rounding_noise(second, bits, 16));
  }
};

/// The noise is apart, since only the tensors fit in registers.
struct AdamWWork {
  AdamWTensors tensors;
  NoiseSource noise;
};

}  // namespace

void run(const kernels::Merged<kernels::SumSquares>& kernel, const Context& context) {
  ChunkTable<Reals> table;
  for (const kernels::SumSquares& part : kernel.parts) table.add(part.x, part.x.size());
  const std::int64_t chunks = table.chunks();
  const Array partial = context.device.empty(DType::float32, {chunks});
  const Floats sums = partial.view(), total = kernel.parts[0].total;
  table.for_each_chunk(context, [=] __device__(const Reals& x, std::int64_t first, std::int64_t length,
                                               std::int64_t chunk, const Team& team) {
    const double sum = team.sum(length, [&](std::int64_t column, int count) {
      return each(x.load(first + column, count), [](float value) { return value * value; });
    });
    if (team.member == 0) sums[chunk] = static_cast<float>(sum);
  });
  const Fault* fault = context.fault;
  for_each_team(context, 1, chunks, [=] __device__(std::int64_t, const Team& team) {
    const double sum = team.sum(chunks, [&](std::int64_t column, int count) { return sums.load(column, count); });
    // The host has not heard of a fault yet, and has queued the update. A norm that is not finite makes that skip.
    if (team.member == 0) total[0] = fault->kind == Fault::none ? static_cast<float>(total[0] + sum) : NAN;
  });
}

void run(const kernels::SumSquares& kernel, const Context& context) {
  run(kernels::Merged<kernels::SumSquares>{{&kernel, 1}}, context);
}

void run(const kernels::Merged<kernels::AdamW>& kernel, const Context& context) {
  ChunkTable<AdamWWork> table;
  for (const kernels::AdamW& part : kernel.parts) {
    table.add({{part.weights, part.grad, part.first_moment, part.second_moment,
                part.working_copy ? Reals(*part.working_copy) : Reals(), AdamWFactors::of(part),
                part.squared_norm ? part.squared_norm->data<float>() : nullptr, part.clip_norm},
               NoiseSource::of(part.noise, part.weights)},
              part.weights.size());
  }
  table.for_each_chunk(context, [] __device__(const AdamWWork& listed, std::int64_t first, std::int64_t length,
                                              std::int64_t, const Team& team) {
    const AdamWTensors own = listed.tensors;
    const float norm = own.squared_norm != nullptr ? sqrtf(*own.squared_norm) : 0;
    const float factor = own.by.grad * (own.squared_norm != nullptr ? clip_factor(norm, own.clip_norm) : 1);
    team.for_each_pack(length, [&](std::int64_t column, int count) {
      if (is_finite(norm)) return own.update(first + column, count, factor, listed.noise);
      if (own.copy.narrow) own.copy.store(first + column, count, own.weights.load(first + column, count));
    });
  });
}

void run(const kernels::RoundStochastically& kernel, const Context& context) {
  const Reals x = kernel.x, out = kernel.out;
  const NoiseSource noise = NoiseSource::of(kernel.noise, kernel.out);
  for_each_pack(context, kernel.out.size(), [=] __device__(std::int64_t first, int count) {
    out.store(first, count, with_rounding_noise(x.load(first, count), noise.bits(first), 0));
  });
}

void run(const kernels::AdamW& kernel, const Context& context) {
  run(kernels::Merged<kernels::AdamW>{{&kernel, 1}}, context);
}

}  // namespace tessera::detail::cuda
