#include "tensor/sequence.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {

Array local_segments(std::string_view operation, const Segments& segments, const Value& x) {
  if (!segments) return {};
  const Value& ids = segments->untyped();
  const Names& names = ids.layout().names();
  require_same_rank(operation, ids, x);
  if (ids.shape() != Shape{x.shape()[0], x.shape()[1]}) {
    throw LayoutError(Fault::mismatched_extents,
                      fmt::format("{}: the segments have the shape {}, not the batch and length of the keys {}.",
                                  operation, to_string(sizes(ids.shape())), to_string(sizes(x.shape()))));
  }
  return moved(ids, Layout(names).with_axes(names[0], x.layout().axes_at(0))).local();
}

void require_cacheable(std::string_view operation, const Segments& segments,
                       std::initializer_list<const Value*> operands) {
  if (segments)
    throw InputError(fmt::format("{}: with a cache each row is one document, so it takes no segments", operation));
  if (std::ranges::any_of(operands, [](const Value* operand) { return is_recorded(*operand); }))
    throw InputError(fmt::format("{}: no gradient flows through a cache. Decode under NoGradients.", operation));
}

Array cached_state(DecodingCache& cache, Device& device, const Dims& shape) {
  auto& state = cache.next<Array>();
  if (!state) state = device.full(DType::float32, shape, 0);
  if (state.shape() != shape || state.dtype() != DType::float32) DecodingCache::refuse_other_pass();
  return state;
}

Array cached_positions(DecodingCache& cache, const Value& x) {
  auto& kept = cache.next<Array>();
  const Array added = x.local();
  const std::int64_t before = cache.length(), count = added.shape()[1];
  Dims shape = added.shape();
  if (kept) {
    shape[1] = kept.shape()[1];
    if (shape != kept.shape() || kept.dtype() != x.dtype() || before > shape[1]) DecodingCache::refuse_other_pass();
  }
  if (!kept || before + count > shape[1]) {
    shape[1] = cache.capacity_for(before + count);
    const Array larger = x.device().empty(x.dtype(), shape);
    if (kept) x.device().run(kernels::Copy{kept.view().slice(1, 0, before), larger.view().slice(1, 0, before)});
    kept = larger;
  }
  x.device().run(kernels::Copy{added.view(), kept.view().slice(1, before, count)});
  return kept;
}

}  // namespace tessera::detail
