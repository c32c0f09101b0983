#pragma once
// Making tensors, and reading them.

#include <cstdint>
#include <ranges>
#include <span>
#include <vector>

#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value full(const Form& form, DType dtype, float value);
Value random_normal(const Form& form, DType dtype, std::uint64_t seed, float deviation);
Value arange(const Form& form, DType dtype, std::int64_t first);
Value distribute(const Form& form, DType dtype, std::span<const std::byte> whole);
Value from_local(const Form& form, DType dtype, const Array& local);
/// The whole of `x`, on every rank.
Array gather(const Value& x);

template <class Values>
concept HostValues = std::ranges::contiguous_range<Values> && Element<std::ranges::range_value_t<Values>>;

}  // namespace detail

/// A tensor with every element equal to `value`.
template <Element T, NamesLayout Spec>
TensorIn<T, Spec> full(Rank& rank, const Shape& shape, float value) {
  return TensorIn<T, Spec>(detail::trusted, detail::full({&rank, Spec::layout, shape}, dtype_of<T>, value));
}

/// A tensor of zeros.
template <Element T, NamesLayout Spec>
TensorIn<T, Spec> zeros(Rank& rank, const Shape& shape) {
  return full<T, Spec>(rank, shape, 0);
}

/// The positions `first`, `first + 1` and so on along the one dimension of `Spec`. They must fit in int32.
template <Element T, NamesLayout Spec>
TensorIn<T, Spec> arange(Rank& rank, const Extent& extent, std::int64_t first = 0) {
  static_assert(Spec::layout.rank() == 1 || std::same_as<Spec, detail::Refused>,
                "arange makes one dimension: add the others with expand or expand_like");
  return TensorIn<T, Spec>(detail::trusted, detail::arange({&rank, Spec::layout, {extent}}, dtype_of<T>, first));
}

/// Normal values that depend on the seed and on their place in the whole tensor, never on the mesh.
template <Real T, NamesLayout Spec>
TensorIn<T, Spec> random_normal(Rank& rank, const Shape& shape, std::uint64_t seed, float deviation = 1) {
  return TensorIn<T, Spec>(detail::trusted,
                           detail::random_normal({&rank, Spec::layout, shape}, dtype_of<T>, seed, deviation));
}

/// A tensor from all its elements in row-major order, which every rank passes. Each keeps only its own part. A plan
/// may pass none.
template <detail::HostValues Values, class T = std::ranges::range_value_t<Values>>
ShardedTensor<T, Auto> distribute(Rank& rank, const Layout& layout, const Shape& shape, const Values& whole) {
  return ShardedTensor<T, Auto>(detail::trusted, detail::distribute({&rank, layout, shape}, dtype_of<T>,
                                                                    std::as_bytes(std::span<const T>(whole))));
}

/// `distribute` with the layout in the type.
template <NamesLayout Spec, detail::HostValues Values, class T = std::ranges::range_value_t<Values>>
TensorIn<T, Spec> distribute(Rank& rank, const Shape& shape, const Values& whole) {
  return TensorIn<T, Spec>(detail::trusted, distribute(rank, Spec::layout, shape, whole).untyped());
}

/// A tensor from each rank's own part (see `shard_of`), without a copy. Ranks that are to hold the same values must.
template <Element T, NamesLayout Spec>
TensorIn<T, Spec> from_local(Rank& rank, const Shape& shape, const Array& local) {
  return TensorIn<T, Spec>(detail::trusted, detail::from_local({&rank, Spec::layout, shape}, dtype_of<T>, local));
}

/// All the elements in row-major order. It communicates, so every rank must call it.
template <Element T, class Spec>
std::vector<T> to_vector(const ShardedTensor<T, Spec>& x) {
  return x.rank().device().template download<T>(detail::gather(x.untyped()));
}

/// The only element. It communicates, so every rank must call it.
template <Element T, class Spec>
T item(const ShardedTensor<T, Spec>& x) {
  if (element_count(sizes(x.shape())) == 1) return to_vector(x)[0];
  throw InputError("item: the tensor has the shape " + to_string(sizes(x.shape())) + ", not one element");
}

}  // namespace tessera
