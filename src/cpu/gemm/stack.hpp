#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "cpu/gemm/operand.hpp"
#include "cpu/parallel.hpp"
#include "runtime/kernel_checks.hpp"

namespace tessera::detail::cpu::gemm {

/// A matrix, or a stack of them, for kernels that go through it row by row.
class Stack {
 public:
  explicit Stack(const kernels::Matrix& matrix)
      : rows_(matrix.values.shape[matrix.values.shape.size() - 2]), columns_(matrix.values.shape.back()) {
    if (matrix.values.size() == 0) return;
    if (matrix.values.shape.size() == 2) {
      matrices_.push_back(Operand::of(matrix));
      return;
    }
    for (std::int64_t i = 0; i < matrix.values.shape[0]; ++i) matrices_.push_back(Operand::of(matrix.at(i)));
  }

  /// Throws unless `x` is contiguous float32 or bfloat16.
  static Stack wide(std::string_view operation, const kernels::Matrix& x) {
    require_wide(operation, x.values);
    return Stack(x);
  }

  /// The number of matrices, or 0 if there are no elements.
  std::int64_t size() const { return std::ssize(matrices_); }
  std::int64_t rows() const { return rows_; }
  std::int64_t columns() const { return columns_; }
  const Operand& operator[](std::int64_t index) const { return matrices_[index]; }

  /// How many rows to give a thread at a time.
  std::int64_t band_height(const Context& context) const {
    return std::clamp<std::int64_t>(std::max(ceil_div(size() * rows_, context.threads), items_per_task(columns_)), 1,
                                    std::max<std::int64_t>(rows_, 1));
  }

  /// Calls `body(index, rows)` on bands of each matrix, in parallel.
  template <class Body>
  void for_each_band(const Context& context, std::int64_t height, const Body& body) const {
    const std::int64_t bands = ceil_div(rows_, height);
    for_each_item(context, size() * bands, height * columns_, [&](std::int64_t item, int /*thread*/) {
      body(item / bands, Range{0, rows_}.piece(item % bands * height, height));
    });
  }

 private:
  std::int64_t rows_, columns_;
  std::vector<Operand> matrices_;
};

/// Calls `body(columns)` on the parts of `whole` that lie in one block each.
template <class Body>
void for_each_block(Range whole, std::int64_t block, const Body& body) {
  for (std::int64_t done = 0; done < whole.count;) {
    const Range part = whole.piece(done, rest_of_block(whole.first + done, block));
    body(part);
    done += part.count;
  }
}

}  // namespace tessera::detail::cpu::gemm
