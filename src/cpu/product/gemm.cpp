// Divides a product among threads.

#include <numeric>
#include <vector>

#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/product/bfloat16_units.hpp"
#include "cpu/product/crew.hpp"
#include "cpu/product/region.hpp"
#include "cpu/product/split.hpp"
#include "runtime/kernel_checks.hpp"

namespace tessera::detail::cpu {
namespace product {
namespace {

/// The products of a `Gemm`, which differ only in where their matrices start.
class Batch {
 public:
  explicit Batch(const kernels::Gemm& kernel)
      : kernel_(kernel), first_{first_of(kernel.a), first_of(kernel.b), first_of({kernel.out}), kernel.accumulate} {}

  std::int64_t size() const { return batched(kernel_.out) ? kernel_.out.shape[0] : 1; }

  Product operator[](std::int64_t index) const {
    Product product = first_;
    product.a.data += index * bytes_between(kernel_.a.values);
    product.b.data += index * bytes_between(kernel_.b.values);
    product.out.data += index * bytes_between(kernel_.out);
    product.a.scales.data += index * scales_between(kernel_.a);
    product.b.scales.data += index * scales_between(kernel_.b);
    return product;
  }

  /// How many of `available` threads the work is enough for.
  int useful_threads(int available) const {
    const double work = static_cast<double>(kernel_.out.size()) * static_cast<double>(first_.a.columns);
    return product::useful_threads(work, available);
  }

 private:
  static bool batched(const View& view) { return view.shape.size() == 3; }
  static std::int64_t bytes_between(const View& view) {
    return batched(view) ? view.strides[0] * size_of(view.dtype) : 0;
  }
  static std::int64_t scales_between(const kernels::Matrix& matrix) {
    return matrix.scales && batched(*matrix.scales) ? matrix.scales->strides[0] : 0;
  }
  static Operand first_of(const kernels::Matrix& matrix) {
    return Operand::of(batched(matrix.values) ? matrix.at(0) : matrix);
  }

  const kernels::Gemm& kernel_;
  Product first_;
};

/// Each thread computes regions of the output.
void multiply_split_output(const Batch& batch, int threads, const Context& context) {
  const Operand out = batch[0].out;
  const Split split({{0, out.rows}, {0, out.columns}}, threads / std::gcd<std::int64_t>(threads, batch.size()));
  const std::int64_t floats = workspace_floats(out.dtype, split.height(), split.width());
  std::vector<Region> blocks;
  for (std::int64_t region = 0; region < split.size(); ++region) {
    const Split own = blocks_of(out.dtype, split[region]);
    for (std::int64_t i = 0; i < own.size(); ++i) blocks.push_back(own[i]);
  }
  const std::int64_t count = std::ssize(blocks);
  Crew::run(context, threads, batch.size() * count, floats, [&](std::int64_t task, const Worker& worker) {
    multiply_region(batch[task / count], blocks[task % count], worker);
  });
}

/// With few rows, reading b is the cost. Threads that shared its rows would each read runs too short for full speed.
bool suits_split_depth(const Batch& batch, int threads) {
  constexpr std::int64_t most_rows = 4;
  constexpr std::int64_t most_columns = 32768;
  constexpr std::int64_t long_run_bytes = 4096;
  const Operand b = batch[0].b;
  return threads > 1 && batch.size() == 1 && batch[0].out.rows <= most_rows && b.row_major() &&
         b.columns <= most_columns && b.columns * b.column_bytes < threads * long_run_bytes;
}

/// Each thread sums over a part of k.
void multiply_split_depth(const Product& product, int threads, const Context& context) {
  const std::int64_t rows = product.out.rows;
  const std::int64_t columns = product.out.columns;
  const std::int64_t step = ceil_div(product.depth.count, threads);
  const std::int64_t parts = ceil_div(product.depth.count, step);
  const std::shared_ptr<float> sums = context.scratch<float>(rows * parts * columns);
  const View by_part = View::of(sums.get(), DType::float32, {parts, rows * columns});
  const ThreadScratch workspace(context, workspace_floats(product.out.dtype, rows, columns));
  for_each_uneven_task(context.threads, parts, [&](std::int64_t part, int thread) {
    const Operand out = Operand::of({View::of(sums.get() + part * rows * columns, DType::float32, {rows, columns})});
    multiply_region({product.a, product.b, out, false, product.depth.piece(part * step, step)},
                    {{0, rows}, {0, columns}}, {workspace.of(thread)});
  });
  // A product with a row of ones adds up the parts, and rounds and accumulates like any other.
  std::vector<float> ones(parts, 1);
  Product total{Operand::of({View::of(ones.data(), DType::float32, {1, parts})}), {}, product.out, product.accumulate};
  for (std::int64_t i = 0; i < rows; ++i) {
    total.b = Operand::of({by_part.slice(1, i * columns, columns)});
    total.out.data = product.out.at(i, 0);
    multiply_region(total, {{0, 1}, {0, columns}}, {workspace.of(0)});
  }
}

/// Returns false if it is for the other kernels. oneDNN takes all products of a batch or none, since they are alike.
bool multiply_natively(const Batch& batch) {
  const Range rows{0, batch[0].out.rows};
  if (!suits_bfloat16_units(batch[0], rows) || !has_bfloat16_units() || !multiply_with_bfloat16_units(batch[0], rows))
    return false;
  for (std::int64_t index = 1; index < batch.size(); ++index) multiply_with_bfloat16_units(batch[index], rows);
  return true;
}

}  // namespace
}  // namespace product

void run(const kernels::Gemm& kernel, const Context& context) {
  if (kernel.out.size() == 0) return;
  const product::Batch batch(kernel);
  require_product_output(kernel.out);
  const int threads = batch.useful_threads(context.threads);
  if (product::multiply_natively(batch)) return;
  if (product::suits_split_depth(batch, threads)) {
    product::multiply_split_depth(batch[0], threads, context);
  } else {
    product::multiply_split_output(batch, threads, context);
  }
}

}  // namespace tessera::detail::cpu
