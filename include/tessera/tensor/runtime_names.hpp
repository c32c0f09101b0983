#pragma once
// Operations on `Auto` tensors with dimension names that are known only at run time, for code that serves any layout.
// Each does what its namesake with template arguments does. For `reshard(x, layout)`, see reshard.hpp.

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tessera/tensor/einsum.hpp"
#include "tessera/tensor/expand.hpp"
#include "tessera/tensor/norm.hpp"
#include "tessera/tensor/reduce.hpp"
#include "tessera/tensor/reshape.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera {

/// Dimension names as an argument: `"rows columns"`, `{"stack", name}`, a `Name` or `Names`.
class DimNames {
 public:
  ///@{
  /// Throws `LayoutError` for a name that a layout could not have, or one that comes twice.
  DimNames(std::string_view text);
  DimNames(const char* text) : DimNames(std::string_view(text)) {}
  DimNames(const std::string& text) : DimNames(std::string_view(text)) {}
  DimNames(const Names& names);
  DimNames(const Name& name) : DimNames(Names{name}) {}
  DimNames(std::initializer_list<Name> names);
  ///@}

  /// The names, in order.
  const Names& all() const { return names_; }
  /// The only name. Throws `LayoutError` if there are more or none.
  const Name& one() const;

 private:
  Names names_;
};

/// The product with the dimensions `out`, in a layout of auto mode's choice. One operand may have a typed layout.
template <Real T, class A, class B>
  requires(std::same_as<A, Auto> || std::same_as<B, Auto>)
ShardedTensor<T, Auto> einsum(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b, const DimNames& out) {
  const Layout layout = detail::infer_einsum(a.layout(), b.layout(), out.all());
  return {detail::trusted, detail::einsum(a.untyped(), b.untyped(), layout)};
}

/// The product in the layout `out`.
template <Real T, class A, class B>
  requires(std::same_as<A, Auto> || std::same_as<B, Auto>)
ShardedTensor<T, Auto> einsum(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b, const Layout& out) {
  return {detail::trusted, detail::einsum(a.untyped(), b.untyped(), out)};
}

/// The dimensions in another order.
template <Element T>
ShardedTensor<T, Auto> transpose(const ShardedTensor<T, Auto>& x, const DimNames& order) {
  return {detail::trusted, detail::transpose(x.untyped(), order.all())};
}

/// Another name for one dimension.
template <Element T>
ShardedTensor<T, Auto> rename(const ShardedTensor<T, Auto>& x, const DimNames& from, const DimNames& to) {
  return {detail::trusted, detail::rename(x.untyped(), from.one(), to.one())};
}

/// One dimension as several, with these extents.
template <Element T>
ShardedTensor<T, Auto> split(const ShardedTensor<T, Auto>& x, const DimNames& whole, const DimNames& parts,
                             const Shape& extents) {
  return {detail::trusted, detail::split(x.untyped(), whole.one(), parts.all(), extents, true)};
}

/// Neighbouring dimensions as one.
template <Element T>
ShardedTensor<T, Auto> merge(const ShardedTensor<T, Auto>& x, const DimNames& parts, const DimNames& whole) {
  return {detail::trusted, detail::merge(x.untyped(), parts.all(), whole.one(), true)};
}

/// `a` and then `b` along `dim`.
template <Element T>
ShardedTensor<T, Auto> concatenate(const ShardedTensor<T, Auto>& a, const ShardedTensor<T, Auto>& b,
                                   const DimNames& dim) {
  return {detail::trusted, detail::concatenate(a.untyped(), b.untyped(), dim.one())};
}

/// `count` positions of `dim`, from `first`.
template <Element T>
ShardedTensor<T, Auto> slice(const ShardedTensor<T, Auto>& x, const DimNames& dim, std::int64_t first,
                             std::int64_t count) {
  return {detail::trusted, detail::slice(x.untyped(), dim.one(), first, count)};
}

/// `x` repeated along a new last dimension, which is whole.
template <Element T>
ShardedTensor<T, Auto> expand(const ShardedTensor<T, Auto>& x, const DimNames& dim, const Extent& extent) {
  return {detail::trusted, detail::expand(x.untyped(), dim.one(), extent)};
}

/// The sum over the dimensions `over`.
template <Real T>
ShardedTensor<T, Auto> sum(const ShardedTensor<T, Auto>& x, const DimNames& over) {
  return {detail::trusted, detail::sum(x.untyped(), over.all())};
}

/// The sum over the dimensions that `to` lacks, in that layout.
template <Real T>
ShardedTensor<T, Auto> sum(const ShardedTensor<T, Auto>& x, const Layout& to) {
  return {detail::trusted, detail::sum_to(x.untyped(), to)};
}

/// The mean over the dimensions `over`.
template <Real T>
ShardedTensor<T, Auto> mean(const ShardedTensor<T, Auto>& x, const DimNames& over) {
  return {detail::trusted, detail::mean(x.untyped(), over.all())};
}

/// The maximum over the dimensions `over`.
template <Real T>
ShardedTensor<T, Auto> max(const ShardedTensor<T, Auto>& x, const DimNames& over) {
  return {detail::trusted, detail::max(x.untyped(), over.all())};
}

/// The exponentials, divided by their sum over the dimensions `over`.
template <Real T>
ShardedTensor<T, Auto> softmax(const ShardedTensor<T, Auto>& x, const DimNames& over) {
  return {detail::trusted, detail::softmax(x.untyped(), over.all())};
}

/// The logarithm of `softmax`.
template <Real T>
ShardedTensor<T, Auto> log_softmax(const ShardedTensor<T, Auto>& x, const DimNames& over) {
  return {detail::trusted, detail::log_softmax(x.untyped(), over.all())};
}

/// `log(sum(exp(x)))` over the dimensions `over`, without overflow.
template <Real T>
ShardedTensor<T, Auto> logsumexp(const ShardedTensor<T, Auto>& x, const DimNames& over) {
  return {detail::trusted, detail::logsumexp(x.untyped(), over.all())};
}

/// The position of the maximum along `dim`.
template <Real T>
ShardedTensor<std::int32_t, Auto> argmax(const ShardedTensor<T, Auto>& x, const DimNames& dim) {
  return {detail::trusted, detail::argmax(x.untyped(), dim.one())};
}

/// The running sum along `dim`.
template <Element T>
ShardedTensor<T, Auto> cumsum(const ShardedTensor<T, Auto>& x, const DimNames& dim) {
  return {detail::trusted, detail::cumsum(x.untyped(), dim.one())};
}

/// RMSNorm over `dim`.
template <Real T, detail::RealOperand Scale>
ShardedTensor<T, Auto> rms_norm(const ShardedTensor<T, Auto>& x, const DimNames& dim, const Scale& scale,
                                float epsilon) {
  return {detail::trusted, detail::rms_norm(x.untyped(), detail::wide_term(scale), dim.one(), epsilon)};
}

/// LayerNorm over `dim`.
template <Real T, detail::RealOperand Scale, detail::RealOperand Bias>
ShardedTensor<T, Auto> layer_norm(const ShardedTensor<T, Auto>& x, const DimNames& dim, const Scale& scale,
                                  const Bias& bias, float epsilon) {
  const detail::Value shift = detail::wide_term(bias);
  return {detail::trusted, detail::layer_norm(x.untyped(), detail::wide_term(scale), &shift, dim.one(), epsilon)};
}

/// `layer_norm` without a bias.
template <Real T, detail::RealOperand Scale>
ShardedTensor<T, Auto> layer_norm(const ShardedTensor<T, Auto>& x, const DimNames& dim, const Scale& scale,
                                  float epsilon) {
  return {detail::trusted, detail::layer_norm(x.untyped(), detail::wide_term(scale), nullptr, dim.one(), epsilon)};
}

}  // namespace tessera
