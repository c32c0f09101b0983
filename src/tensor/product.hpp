#pragma once
// The parts of einsum that quantized products share.

#include <optional>

#include "tessera/layout/einsum_rules.hpp"
#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// One side of a local product. Scales, if any, have just the dimensions that the other side lacks, in the same order.
struct Factor {
  Value values;
  std::optional<Value> scales{};
};

/// Checks an einsum's operands and result, and plans it for their mesh.
EinsumPlan checked_plan(const Value& a, const Value& b, const Layout& out);

/// Multiplies the ranks' own parts. The factors split shared dimensions alike, and `result` says what that gives.
Value multiply_locally(const Factor& a, const Factor& b, const Form& result, DType dtype);

/// Some dimensions of a value as the rows of a matrix and others as its columns, behind a batch of the rest.
struct MatrixStack {
  Array elements;
  View view;  ///< [batch, rows, columns]; transposed if that spares a copy.
};
MatrixStack as_matrices(const Value& x, const Names& batch, const Names& rows, const Names& columns);

}  // namespace tessera::detail
