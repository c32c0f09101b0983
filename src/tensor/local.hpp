#pragma once
// Work on a rank's own elements. Nothing here communicates or is recorded.

#include <optional>
#include <string_view>

#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// The form with `layout`, whose dimensions come from either operand. Throws unless the operands are of one rank and
/// agree on the extents of the dimensions that they share.
Form joined(std::string_view operation, const Value& a, const Value& b, const Layout& layout);

/// Throws unless the operands belong to one `Rank`.
void require_same_rank(std::string_view operation, const Value& a, const Value& b);

/// The elements of `local`, whose dimensions are `names`, seen with the dimensions `order` and the extents `extents`.
/// They repeat along the dimensions that `names` lacks.
View broadcast(const Array& local, const Names& names, const Names& order, const Dims& extents);

inline std::optional<View> view_if_any(const Array& array) {
  return array ? std::optional(array.view()) : std::nullopt;
}

/// `x` in another element type.
Value converted(const Value& x, DType dtype);

/// `x` with its dimensions in another order.
Value permuted(const Value& x, const Names& order);

/// `op(a, b)` in the dimensions of `form`, which splits them as the operands do, and in the element type of `a`. The
/// result has the operands' pending sums and no other mark.
Value zip(kernels::BinaryOp op, const Value& a, const Value& b, const Form& form);
/// Only the elements of that.
Array zipped_elements(kernels::BinaryOp op, const Value& a, const Value& b, const Form& form);

/// The mask of `op(a, b)` in the dimensions of `form`, without marks.
Value compared(kernels::Comparison op, const Value& a, const Value& b, const Form& form);

/// `a` where `mask` is not 0 and `b` elsewhere, with the form `form`. The two have one element type.
Value selected(const Value& mask, const Value& a, const Value& b, const Form& form);

/// Reduces this rank's part of the dimensions that are not in `kept`, and orders the rest as `kept`. The axes that
/// split the reduced dimensions become pending sums; for a maximum the caller must finish those itself. What was
/// reduced comes out as float32.
Value reduced_locally(Reduction op, const Value& x, const Names& kept);

/// The number of elements that this rank holds along `dims`.
std::int64_t local_count(const Form& form, const Names& dims);

/// Whether `dim` is whole and comes last, as kernels on rows need.
bool has_whole_rows(const Value& x, const Name& dim);

/// Adds a term of the same form to a sum that has begun, in place unless something else refers to its elements.
void accumulate_into(std::optional<Value>& sum, const Value& term);

}  // namespace tessera::detail
