#pragma once
// Products of a rank's own elements, run alone or merged.

#include <cstdint>
#include <span>
#include <vector>

#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// Some dimensions of a value as the rows of a matrix and others as its columns, behind a batch of the rest.
struct MatrixStack {
  Array elements, scales;
  kernels::Matrix matrix;  ///< [batch, rows, columns]; transposed if that spares a copy.
};

/// A product that is ready to run.
struct LocalProduct {
  enum class Kind : std::uint8_t { plain, batched, grouped, grouped_outer };

  Kind kind;
  MatrixStack a, b;
  Form natural;   ///< Of the result, in the order in which the kernel writes it.
  Names order;    ///< In which the result is wanted.
  Array sizes{};  ///< The groups' numbers of rows.

  Value run(DType dtype) const;
};

/// The results of products of one kind that have an operand in common, from one kernel.
std::vector<Value> run_merged(std::span<const LocalProduct> products, DType dtype);

/// Adds each of those results to its float32 sum, which is in the natural order. Their kind is not `grouped`.
void add_each_to(std::span<const Array> sums, std::span<const LocalProduct> products);

/// Whether `run_summed` takes these two.
bool can_sum(const LocalProduct& a, const LocalProduct& b);

/// The sum of the products' results, from one kernel.
Value run_summed(std::span<const LocalProduct> products, DType dtype);

}  // namespace tessera::detail
