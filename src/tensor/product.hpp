#pragma once
// What plain, grouped and quantized products share.

#include <functional>
#include <optional>

#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// One side of a local product. Scales, if any, have just its own dimensions of the result, in the same order.
struct Factor {
  Value values;
  std::optional<Value> scales{};
};

/// A product whose operands have been checked, and how the ranks multiply their own parts of them.
struct Product {
  Layout a, b;  ///< Where the operands go. Their local gradients come out in these layouts' `gradient()`.
  Form result;
  Names rows, columns;  ///< The result's dimensions that come from `a` alone, and from `b` alone.
  /// Gives the result from the operands, or an operand's gradient from the result's and the other operand.
  std::function<Value(const Factor&, const Factor&, const Form&, DType)> multiply;
};

Product plan_einsum(const Value& a, const Value& b, const Layout& out);
Product plan_gmm(const Value& x, const Value& w, const Value& sizes);
Product plan_tgmm(const Value& a, const Value& b, const Value& sizes);

/// Runs and records a product without quantizing. The result has the element type of `a`.
Value run_product(const Product& product, const Value& a, const Value& b);

/// Some dimensions of a value as the rows of a matrix and others as its columns, behind a batch of the rest.
struct MatrixStack {
  Array elements;
  View view;  ///< [batch, rows, columns]; transposed if that spares a copy.
};
MatrixStack as_matrices(const Value& x, const Names& batch, const Names& rows, const Names& columns);

}  // namespace tessera::detail
