#pragma once
// The distributed tensor, like PyTorch's DTensor, with its sharding in its type.

#include <concepts>
#include <cstdint>
#include <utility>

#include "tessera/layout/partition_spec.hpp"
#include "tessera/tensor/value.hpp"

namespace tessera {

/// One rank's handle to a tensor that lies across a mesh as `Spec` says: `P<"...">`, or `Auto`.
///
/// It is immutable and cheap to copy. Every rank makes the same calls on its handles, in the same order.
template <Element T, class Spec>
class ShardedTensor {
  static_assert(std::same_as<Spec, typename Spec::Carried>, "a tensor's spec is P<...> or Auto; use TensorIn<T, Spec>");

 public:
  using element_type = T;  ///< `float`, `bfloat16` or `std::int32_t`.
  using spec = Spec;       ///< `P<...>` or `Auto`.

  /// Any tensor can become `Auto`. `checked` converts back.
  template <class Other>
    requires(std::same_as<Spec, Auto> || std::same_as<Other, detail::Refused>)
  ShardedTensor(const ShardedTensor<T, Other>& other) : value_(other.untyped()) {}

  /// The rank that this handle belongs to.
  Rank& rank() const { return value_.rank(); }
  /// The layout as a value, which an `Auto` tensor has too.
  const Layout& layout() const { return value_.layout(); }
  /// The extents over all ranks.
  const Shape& shape() const { return value_.shape(); }
  /// One dimension's size over all ranks. Throws `LayoutError` if there is none of that name.
  std::int64_t extent(const Name& dim) const { return value_.form().extent(dim).size; }

  /// This rank's elements, which must not be changed. On a GPU it may queue work, so call it before synchronizing.
  Array local() const { return value_.local(); }
  /// Where this rank's elements lie in the whole tensor.
  Box local_box() const { return value_.form().box(); }

  ///@{
  /// Internal: conversion from and to the untyped tensor.
  ShardedTensor(detail::Trusted /*key*/, detail::Value value) : value_(std::move(value)) {}
  const detail::Value& untyped() const { return value_; }
  const detail::Value& untyped(DType /*compute*/) const { return value_; }
  ///@}

 private:
  detail::Value value_;
};

/// The tensor that an operation returns when asked for `Target`, which may be a `Constraint`.
template <Element T, class Target>
using TensorIn = ShardedTensor<T, typename Target::Carried>;

/// A tensor of real numbers, or a `Weight`, which gives its elements only when an operation needs them.
template <class X>
concept Operand = requires(const X& x) {
  typename X::spec;
  { x.untyped(DType::float32) } -> std::convertible_to<detail::Value>;
} && !std::same_as<X, ShardedTensor<std::int32_t, typename X::spec>>;

}  // namespace tessera
