#pragma once
// Reductions down the columns of matrices. Their order depends on the extents alone, so they repeat.

#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {

/// Rows that one thread combines one after another.
inline constexpr std::int64_t rows_per_piece = 32;

/// Rows in runs of equal height, of which the last of each matrix may be short.
struct Runs {
  std::int64_t matrices = 1, rows = 0, columns = 0;
  std::int64_t height = 0;
};

template <class Term>
__global__ void __launch_bounds__(block_size, fewest_resident_blocks)
    reduce_down_kernel(Runs runs, std::int64_t pieces, Reduction op, Term term, Reals out) {
  const std::int64_t packs = ceil_div(runs.columns, pack_size), per_matrix = ceil_div(runs.rows, runs.height);
  for (std::int64_t item = own_thread(); item < runs.matrices * per_matrix * pieces * packs; item += all_threads()) {
    const std::int64_t line = item / packs, column = item % packs * pack_size, run = line / pieces;
    const std::int64_t matrix = run / per_matrix, top = run % per_matrix * runs.height;
    const std::int64_t first = top + line % pieces * rows_per_piece;
    const std::int64_t end = std::min(first + rows_per_piece, std::min(top + runs.height, runs.rows));
    const int count = pack_count(column, runs.columns);
    Pack result = splat(op == Reduction::sum ? 0 : -infinity);
#pragma unroll 2
    for (std::int64_t row = first; row < end; ++row) {
      const Pack next = term(matrix, row, column, count);
      result =
          tabulate([&](int i) { return op == Reduction::sum ? result[i] + next[i] : Larger()(result[i], next[i]); });
    }
    out.store(line * runs.columns + column, count, result);
  }
}

/// Combines the packs `term(matrix, row, column, count)` over each run. `out` is [matrices, runs, columns].
template <class Term>
void reduce_down(const Context& context, const Runs& runs, Reduction op, const Term& term, const View& out) {
  if (runs.rows == 0) return run(kernels::Fill{out, op == Reduction::sum ? 0 : -infinity}, context);
  const std::int64_t lines = runs.matrices * ceil_div(runs.rows, runs.height);
  const std::int64_t pieces = ceil_div(runs.height, rows_per_piece);
  const Array partial = pieces > 1 ? context.device.empty(DType::float32, {lines, pieces, runs.columns}) : Array();
  start(context, ceil_div(lines * pieces * ceil_div(runs.columns, pack_size), block_size), 0, reduce_down_kernel<Term>,
        runs, pieces, op, term, Reals(partial ? partial.view() : out));
  if (partial) run(kernels::Reduce{op, partial.view(), out.reshaped({lines, runs.columns})}, context);
}

}  // namespace tessera::detail::cuda
