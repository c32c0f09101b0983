#include "tensor/sequence.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {

Array local_ids(std::string_view operation, std::string_view subject, const Value& ids, const Value& x) {
  require_same_rank(operation, ids, x);
  if (ids.shape() != Shape{x.shape()[0], x.shape()[1]}) {
    throw LayoutError(Fault::mismatched_extents,
                      fmt::format("{}: the {} have the shape {}, not the batch and length of {}.", operation, subject,
                                  to_string(sizes(ids.shape())), to_string(sizes(x.shape()))));
  }
  const Names& names = ids.layout().names();
  return moved(ids, Layout(names).with_axes(names[0], x.layout().axes_at(0)).with_axes(names[1], x.layout().axes_at(1)))
      .local();
}

Array local_segments(std::string_view operation, const Segments& segments, const Value& x) {
  return segments ? local_ids(operation, "segments", segments->untyped(), x) : Array();
}

void require_cacheable(std::string_view operation, const Segments& segments,
                       std::initializer_list<const Value*> operands) {
  if (segments)
    throw InputError(fmt::format("{}: with a cache each row is one document, so it takes no segments", operation));
  if (std::ranges::any_of(operands, [](const Value* operand) { return is_recorded(*operand); }))
    throw InputError(fmt::format("{}: no gradient flows through a cache. Decode under NoGradients.", operation));
}

std::vector<CachedRows> next_cached_rows(DecodingCache& cache, const Value& x, const Array& out) {
  const Box box = x.form().box();
  std::vector<CachedRows> parts = cache.next_by_rows(box.origin[0], box.extents[0], x.shape()[0].size);
  const auto only_fills = [](const CachedRows& rows) { return rows.entry == nullptr; };
  if (std::erase_if(parts, only_fills) > 0) x.device().run(kernels::Fill{out.view(), 0});
  return parts;
}

Array cached_state(const CachedRows& rows, Device& device, const Dims& shape) {
  auto& state = DecodingCache::entry_as<Array>(*rows.entry);
  if (!state) state = device.full(DType::float32, shape, 0);
  if (state.shape() != shape || state.dtype() != DType::float32) DecodingCache::refuse_other_pass();
  return state;
}

}  // namespace tessera::detail
