// Divides a GEMM among threads.

#include <numeric>
#include <vector>

#include "cpu/gemm/block.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "runtime/kernel_checks.hpp"

namespace tessera::detail::cpu {
namespace gemm {
namespace {

/// One product of a `Gemm`'s batch.
Product product_of(const kernels::Gemm& kernel, std::int64_t index) {
  const auto one = [index](const kernels::Matrix& matrix) {
    return Operand::of(matrix.values.shape.size() == 3 ? matrix.at(index) : matrix);
  };
  return {one(kernel.a), one(kernel.b), one({kernel.out}), kernel.accumulate};
}

std::int64_t batch_size(const kernels::Gemm& kernel) { return kernel.out.shape.size() == 3 ? kernel.out.shape[0] : 1; }

/// With at most this many rows, reading b is the main cost.
constexpr std::int64_t few_rows = 4;
/// A cache line of float32 results.
constexpr std::int64_t taper_step = floats_per_line;

/// Splits the outputs among threads. Each `terms` consecutive products are summed into one output, and `batch` such
/// outputs have the same shape.
void multiply_split_output(std::span<const Product> products, std::size_t terms, std::int64_t batch, int threads,
                           const Context& context) {
  std::vector<Block> blocks, last_blocks;
  for (; !products.empty(); products = products.subspan(terms)) {
    const Operand& out = products[0].out;
    const Split split({{0, out.rows}, {0, out.columns}}, threads / std::gcd<std::int64_t>(threads, batch));
    // Such a product cannot hand work over, so it ends in small blocks that any thread may take.
    const bool tapers = threads > 1 && out.rows <= few_rows && !products[0].b.row_major() && products.size() == terms;
    const std::int64_t tail = tapers ? split.width() / (8 * taper_step) * taper_step : 0;
    for (std::int64_t index = 0; index < split.size(); ++index) {
      const auto [rows, columns] = split[index];
      const std::int64_t head = std::max(columns.count - 3 * tail, std::int64_t{0});
      blocks.push_back({products.first(terms), {rows, columns.piece(0, head)}});
      for (std::int64_t j = head; j < columns.count; j += tail)
        last_blocks.push_back({products.first(terms), {rows, columns.piece(j, tail)}});
    }
  }
  blocks.insert(blocks.end(), last_blocks.begin(), last_blocks.end());
  multiply_blocks(blocks, threads, context);
}

/// With few rows, reading b is the cost. Threads that shared its rows would each read runs too short for full speed.
bool suits_split_depth(const Product& product, int threads) {
  constexpr std::int64_t most_columns = 32768;
  constexpr std::int64_t long_run_bytes = 4096;
  const Operand& b = product.b;
  return threads > 1 && product.out.rows <= few_rows && b.row_major() && b.columns <= most_columns &&
         b.columns * b.column_bytes < threads * long_run_bytes;
}

/// Split-K: each thread sums over a part of k.
void multiply_split_depth(const Product& product, int threads, const Context& context) {
  const std::int64_t rows = product.out.rows;
  const std::int64_t columns = product.out.columns;
  const std::int64_t step = ceil_div(product.depth.count, threads);
  const std::int64_t parts = ceil_div(product.depth.count, step);
  const std::shared_ptr<float> sums = context.scratch<float>(rows * parts * columns);
  const View by_part = View::of(sums.get(), DType::float32, {parts, rows * columns});
  std::vector<Product> pieces(parts);
  std::vector<Block> blocks(parts);
  for (std::int64_t part = 0; part < parts; ++part) {
    const Operand out = Operand::of({by_part.at(part).reshaped({rows, columns})});
    pieces[part] = {product.a, product.b, out, false, product.depth.piece(part * step, step)};
    blocks[part] = {{&pieces[part], 1}, {{0, rows}, {0, columns}}};
  }
  multiply_blocks(blocks, threads, context);
  // A product with a row of ones adds up the parts, and rounds and accumulates like any other.
  std::vector<float> ones(parts, 1);
  Product total{Operand::of({View::of(ones.data(), DType::float32, {1, parts})}), {}, product.out, product.accumulate};
  for (std::int64_t i = 0; i < rows; ++i) {
    total.b = Operand::of({by_part.slice(1, i * columns, columns)});
    total.out.data = product.out.at(i, 0);
    const Block row{{&total, 1}, {{0, 1}, {0, columns}}};
    multiply_blocks({&row, 1}, 1, context);
  }
}

}  // namespace
}  // namespace gemm

void run(const kernels::Merged<kernels::Gemm>& kernel, const Context& context) {
  const std::size_t terms = kernel.summed ? kernel.parts.size() : 1;
  std::vector<gemm::Product> products;
  double work = 0;
  for (auto parts = kernel.parts; !parts.empty(); parts = parts.subspan(terms)) {
    if (parts[0].out.size() == 0) continue;
    for (std::int64_t index = 0; index < gemm::batch_size(parts[0]); ++index) {
      for (const kernels::Gemm& term : parts.first(terms)) {
        const gemm::Product& added = products.emplace_back(gemm::product_of(term, index));
        work += static_cast<double>(added.out.rows * added.out.columns) * static_cast<double>(added.depth.count);
      }
    }
    require_product_output(parts[0].out);
  }
  const int threads = gemm::useful_threads(work, context.threads);
  if (products.size() == 1 && gemm::suits_split_depth(products[0], threads)) {
    gemm::multiply_split_depth(products[0], threads, context);
  } else {
    gemm::multiply_split_output(products, terms, gemm::batch_size(kernel.parts[0]), threads, context);
  }
}

void run(const kernels::Gemm& kernel, const Context& context) {
  run(kernels::Merged<kernels::Gemm>{{&kernel, 1}}, context);
}

}  // namespace tessera::detail::cpu
