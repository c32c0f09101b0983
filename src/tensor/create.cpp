#include "tessera/tensor/create.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "runtime/refuse.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"

namespace tessera::detail {
namespace {

/// Checks the form, has `make` fill this rank's part, and leaves a pending sum's value on its first rank.
template <class Make>
Value create(std::string_view operation, const Form& form, DType dtype, const Make& make) {
  require_fit(operation, form.rank->mesh(), form.layout, form.shape);
  const Array local = form.empty(dtype);
  make(local);
  return moved({form.in(form.layout.with_unreduced({})), local}, form.layout);
}

/// Appends the bytes of a strided view of host memory.
void append_elements(const View& view, std::vector<std::byte>& bytes) {
  if (view.contiguous()) {
    bytes.insert(bytes.end(), view.data(), view.data() + view.size() * size_of(view.dtype));
    return;
  }
  for (std::int64_t i = 0; i < view.shape[0]; ++i) append_elements(view.at(i), bytes);
}

}  // namespace

Value full(const Form& form, DType dtype, float value) {
  return create("full", form, dtype,
                [&](const Array& local) { form.device().run(kernels::Fill{local.view(), value}); });
}

Value random_normal(const Form& form, DType dtype, std::uint64_t seed, float deviation) {
  return create("random_normal", form, dtype, [&](const Array& local) {
    form.device().run(kernels::RandomNormal{local.view(), form.box().origin, sizes(form.shape), seed, deviation});
  });
}

Value arange(const Form& form, DType dtype, std::int64_t first) {
  using Limits = std::numeric_limits<std::int32_t>;
  const Extent& extent = form.shape[0];
  if (extent.ragged) refuse("arange", "a ragged extent has no positions that all ranks agree on");
  if (first < Limits::min() || first > Limits::max() || extent.size > Limits::max() - first + 1)
    refuse("arange", "{} positions from {} do not fit in int32", extent.size, first);
  const Value whole = create("arange", form, DType::int32, [&](const Array& local) {
    std::vector<std::int32_t> own(local.size());
    std::iota(own.begin(), own.end(), first + form.box().origin[0]);
    form.device().write(std::as_bytes(std::span(own)), local);
  });
  return converted(whole, dtype);
}

Value distribute(const Form& form, DType dtype, std::span<const std::byte> whole) {
  return create("distribute", form, dtype, [&](const Array& local) {
    if (whole.empty() && !form.device().holds_values()) return;
    const Dims extents = sizes(form.shape);
    if (element_count(extents) * size_of(dtype) != std::ssize(whole)) {
      throw InputError(fmt::format("distribute: the shape {} has {} elements, and {} were given", to_string(extents),
                                   element_count(extents), std::ssize(whole) / size_of(dtype)));
    }
    std::vector<std::byte> own;
    own.reserve(local.bytes());
    append_elements(View::of(const_cast<std::byte*>(whole.data()), dtype, extents).part(form.box()), own);
    form.device().write(own, local);
  });
}

Value from_local(const Form& form, DType dtype, const Array& local) {
  require_fit("from_local", form.rank->mesh(), form.layout, form.shape);
  if (local && local.dtype() == dtype && local.shape() == form.box().extents) return {form, local};
  throw InputError(fmt::format("from_local [{}]: rank {} holds {} {} of the shape {}, and was given {} {}",
                               to_string(form.layout), form.rank->index(), to_string(dtype),
                               to_string(form.box().extents), to_string(sizes(form.shape)), to_string(local.dtype()),
                               to_string(local.shape())));
}

Array gather(const Value& x) { return moved(x, Layout(x.layout().names())).local(); }

}  // namespace tessera::detail
