#pragma once
// What plain, grouped and quantized products share.

#include <functional>
#include <optional>

#include "tensor/local_product.hpp"
#include "tessera/tensor/tiling.hpp"
#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// The scales of this rank's part of some codes.
struct Scales {
  Array factors;      ///< float32 [matrices, or 1 if they share them; blocks down; blocks across]
  Array zero_points;  ///< Like the factors, if there are any.
  Tiling tiling;      ///< Its blocks count from this rank's first row and column.
  /// Whether `factors` has the blocks across before the blocks down, as tensor cores want the scales of rows.
  bool column_major = false;

  /// The factors as a kernel takes them for so many matrices.
  View for_matrices(std::int64_t matrices) const;
};

/// One side of a local product.
struct GemmOperand {
  Value values;
  std::optional<Scales> scales{};
};

/// A grid of scales, or the like, as a kernel takes it for so many matrices.
View stacked(const Array& grid, std::int64_t matrices);

/// The values that a operand stands for.
Value dequantized(const GemmOperand& operand, DType dtype);

/// A product whose operands have been checked, and how the ranks multiply their own parts of them.
struct Product {
  Layout a, b;  ///< Where the operands go. Their local gradients come out in these layouts' `gradient()`.
  Form result;
  Names rows, columns;          ///< The result's dimensions that come from `a` alone, and from `b` alone.
  Names inner;                  ///< What is summed over.
  Names batch;                  ///< What both operands and the result have.
  std::optional<Name> grouped;  ///< The dimension that is cut into groups, if any.
  /// What gives the result from the operands, or an operand's gradient from the result's and the other operand.
  std::function<LocalProduct(const GemmOperand&, const GemmOperand&, const Form&)> prepare;

  Value multiply(const GemmOperand& first, const GemmOperand& second, const Form& form, DType dtype) const {
    return prepare(first, second, form).run(dtype);
  }
};

Product plan_einsum(const Value& a, const Value& b, const Layout& out);
Product plan_gmm(const Value& x, const Value& w, const Value& sizes);
Product plan_tgmm(const Value& a, const Value& b, const Value& sizes);

/// Runs and records a product without quantizing. The result has the element type of `a`. `codes_of_b`, which lie in
/// `product.b`, are used in place of its elements.
Value run_product(const Product& product, const Value& a, const Value& b,
                  const std::optional<GemmOperand>& codes_of_b = {});

/// `sum` plus such a product, in the elements of `sum`, which nothing else may refer to.
Value add_product(Value&& sum, const Product& product, const Value& a, const Value& b);

/// Codes whose scales do not suit this view of them are dequantized.
MatrixStack as_matrices(const GemmOperand& operand, const Names& batch, const Names& rows, const Names& columns);

}  // namespace tessera::detail
