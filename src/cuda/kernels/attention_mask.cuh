#pragma once
// Which queries and keys see each other, from the side of either. A block of flash attention keeps some positions of
// one side resident, and streams past them those of the other side.

#include "cuda/kernels/tensor_cores.cuh"

namespace tessera::detail::cuda {

inline constexpr int resident_rows = block_size / warp_size * warp_rows;
inline constexpr std::int64_t most_positions = std::int64_t{1} << 30;

/// The queries or the keys.
struct MaskSide {
  int count = 0;
  Interval live;  ///< The others see nothing, and have no segment.
  const std::int32_t* ids = nullptr;
  std::int64_t ids_in_row = 0, first_id = 0;

  __device__ __forceinline__ std::int32_t segment(std::int64_t row, int position) const {
    return ids[row * ids_in_row + first_id + position];
  }
};

/// What one resident position sees.
struct Sight {
  Interval band;
  std::int32_t segment = 0;
};

struct AttentionMask {
  MaskSide resident, streamed;
  Interval offsets;                 ///< Position i sees `i + offsets`, segments aside.
  const Interval* spans = nullptr;  ///< With segments: [batch, blocks], each around all that the block sees.

  static AttentionMask of_queries(const kernels::Attention& kernel) {
    const auto clamped = [](std::int64_t x, std::int64_t least, std::int64_t most) {
      return static_cast<int>(std::clamp(x, least, most));
    };
    const int length = static_cast<int>(kernel.q.shape[1]), room = static_cast<int>(kernel.k.shape[1]);
    MaskSide queries{length, {0, length}}, keys{room, {0, static_cast<int>(kernel.key_count())}};
    if (kernel.segments) {
      keys = {room, keys.live, kernel.segments->data<std::int32_t>(), room};
      const Interval with_own_key{clamped(-kernel.first_query, 0, length),
                                  clamped(kernel.key_count() - kernel.first_query, 0, length)};
      queries = kernel.query_segments
                    ? MaskSide{length, queries.live, kernel.query_segments->data<std::int32_t>(), length}
                    : MaskSide{length, with_own_key, keys.ids, room, kernel.first_query};
    }
    return {queries,
            keys,
            {clamped(kernel.first_query - kernel.keys_before, -length, room),
             clamped(kernel.first_query + kernel.keys_after + 1, -length, room)}};
  }

  static AttentionMask of_keys(const kernels::Attention& kernel) {
    const AttentionMask mask = of_queries(kernel);
    return {mask.streamed, mask.resident, {1 - mask.offsets.to, 1 - mask.offsets.from}};
  }

  __host__ __device__ __forceinline__ int blocks() const {
    return (resident.count + resident_rows - 1) / resident_rows;
  }

  /// Around all that `count` resident positions from `first` see, segments aside.
  __device__ __forceinline__ Interval band(int first, int count) const {
    const Interval own = resident.live.within({first, first + count});
    return own.empty() ? Interval{} : streamed.live.within({own.from + offsets.from, own.to - 1 + offsets.to});
  }

  __device__ __forceinline__ Interval span(std::int64_t row, int block) const {
    return spans != nullptr ? spans[row * blocks() + block] : band(block * resident_rows, resident_rows);
  }

  __device__ __forceinline__ Sight sight(std::int64_t row, int position) const {
    const Interval seen = band(position, 1);
    return {seen, spans != nullptr && !seen.empty() ? resident.segment(row, position) : 0};
  }

  __device__ __forceinline__ bool sees(const Sight& sight, std::int64_t row, int position) const {
    return sight.band.has(position) && (spans == nullptr || streamed.segment(row, position) == sight.segment);
  }

  /// Whether no position of `tile` can be hidden from `sight`.
  __device__ __forceinline__ bool sees_all(const Sight& sight, const Interval& tile) const {
    return spans == nullptr && sight.band.from <= tile.from && tile.to <= sight.band.to;
  }
};

/// Sets `mask.spans` if there are segments, and returns the array that holds them. A span runs from the first to the
/// last position whose id lies between the block's smallest and largest. That skips all other documents if ids rise
/// along a row, and is still right if they are scattered.
inline Array find_spans(AttentionMask& mask, std::int64_t batch, const Context& context) {
  if (mask.resident.ids == nullptr || mask.streamed.ids == nullptr) return {};
  Array room = context.device.empty(DType::int32, {batch, mask.blocks(), 2});
  auto* spans = room.view().data<Interval>();
  const AttentionMask all = mask;
  for_each_team(context, batch * all.blocks(), all.streamed.count, [=] __device__(std::int64_t item, const Team& team) {
    const std::int64_t row = item / all.blocks();
    const int first = static_cast<int>(item % all.blocks()) * resident_rows;
    const Interval own = all.resident.live.within({first, first + resident_rows}),
                   band = all.band(first, resident_rows);
    std::int32_t least = std::numeric_limits<std::int32_t>::max(), most = std::numeric_limits<std::int32_t>::min();
    for (int i = own.from + team.member; i < own.to; i += team.size) {
      least = std::min(least, all.resident.segment(row, i));
      most = std::max(most, all.resident.segment(row, i));
    }
    least = team.reduce(least, Smaller());
    most = team.reduce(most, Larger());
    Interval span{all.streamed.count, 0};
    for (int i = band.from + team.member; i < band.to; i += team.size) {
      const std::int32_t id = all.streamed.segment(row, i);
      if (id >= least && id <= most) span = {std::min(span.from, i), i + 1};
    }
    span = {team.reduce(span.from, Smaller()), team.reduce(span.to, Larger())};
    if (team.member == 0) spans[item] = span;
  });
  mask.spans = spans;
  return room;
}

}  // namespace tessera::detail::cuda
