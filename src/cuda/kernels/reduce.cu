#include "cuda/kernels/reduce.cuh"

namespace tessera::detail::cuda {
namespace {

/// Consecutive elements that one team reduces.
constexpr std::int64_t elements_per_part = 16384;

void reduce_rows(const kernels::Reduce& kernel, const Context& context) {
  const std::int64_t rows = kernel.x.shape[0], length = kernel.x.shape[1], parts = ceil_div(length, elements_per_part);
  const Array partial = parts > 1 ? context.device.empty(DType::float32, {rows, parts, 1}) : Array();
  const Reals x = kernel.x, out = partial ? partial.view() : kernel.out;
  const Reduction op = kernel.op;
  for_each_team(context, rows * parts, length, [=] __device__(std::int64_t item, const Team& team) {
    const std::int64_t done = item % parts * elements_per_part, first = item / parts * length + done;
    const std::int64_t width = std::min(+elements_per_part, length - done);
    const auto term = [&](std::int64_t column, int count) { return x.load(first + column, count); };
    const float result =
        op == Reduction::sum ? static_cast<float>(team.sum(width, term)) : team.max(width, -infinity, term);
    if (team.member == 0) out.set(item, result);
  });
  if (partial) run(kernels::Reduce{op, partial.view(), kernel.out}, context);
}

/// One launch for matrices that are too small to be worth several: a team takes a pack of columns.
void reduce_columns(const kernels::Reduce& kernel, const Context& context) {
  const std::int64_t rows = kernel.x.shape[1], columns = kernel.x.shape[2], packs = ceil_div(columns, pack_size);
  const Reals x = kernel.x, out = kernel.out;
  const bool sums = kernel.op == Reduction::sum;
  for_each_team(context, kernel.x.shape[0] * packs, rows * pack_size,
                [=] __device__(std::int64_t item, const Team& team) {
                  const auto combine = [sums](float a, float b) { return sums ? a + b : Larger()(a, b); };
                  const std::int64_t matrix = item / packs, column = item % packs * pack_size;
                  const int count = pack_count(column, columns);
                  Pack result = splat(sums ? 0 : -infinity);
                  for (std::int64_t row = team.member; row < rows; row += team.size) {
                    const Pack next = x.load((matrix * rows + row) * columns + column, count);
                    result = tabulate([&](int i) { return combine(result[i], next[i]); });
                  }
                  result = each(result, [&](float value) { return team.reduce(value, combine); });
                  if (team.member == 0) out.store(matrix * columns + column, count, result);
                });
}

}  // namespace

void run(const kernels::Reduce& kernel, const Context& context) {
  const std::int64_t rows = kernel.x.shape[1], columns = kernel.x.shape[2];
  if (columns == 1 && rows > 0) return reduce_rows(kernel, context);
  if (rows > rows_per_piece && rows <= 1 << 14 && kernel.x.size() <= 1 << 22) return reduce_columns(kernel, context);
  const Reals x = kernel.x;
  const auto term = [=] __device__(std::int64_t matrix, std::int64_t row, std::int64_t column, int count) {
    return x.load((matrix * rows + row) * columns + column, count);
  };
  reduce_down(context, {kernel.x.shape[0], rows, columns, rows}, kernel.op, term, kernel.out);
}

void flip_ordered_bits(const View& from, const View& to, bool back, const Context& context) {
  const auto* given = reinterpret_cast<const std::int32_t*>(from.data());
  auto* flipped = reinterpret_cast<std::int32_t*>(to.data());
  for_each_index(context, to.size(), [=] __device__(std::int64_t i) {
    constexpr std::int32_t magnitude = 0x7FFFFFFF, infinite_bits = 0x7F800000;
    const std::int32_t bits = given[i];
    const bool is_nan = !back && (bits & magnitude) > infinite_bits;
    flipped[i] = is_nan ? bits & magnitude : bits < 0 ? bits ^ magnitude : bits;
  });
}

void combine_terms(Reduction reduction, const View& terms, const View& out, const Context& context) {
  const std::int64_t members = terms.shape[0], size = out.size();
  const Elements from = terms, to = out;
  for_each_pack(context, size, [=] __device__(std::int64_t first, int count) {
    const bool sums = reduction == Reduction::sum;
    Bits bits = from.load(first, count);
    Pack values = decode_real(bits, to.dtype);
    for (std::int64_t member = 1; member < members; ++member) {
      const Bits next = from.load(member * size + first, count);
      const Pack term = decode_real(next, to.dtype);
      bits = tabulate([&](int i) {
        const bool larger = static_cast<std::int32_t>(next[i]) > static_cast<std::int32_t>(bits[i]);
        return sums ? bits[i] + next[i] : larger ? next[i] : bits[i];
      });
      values = tabulate([&](int i) { return sums ? values[i] + term[i] : Larger()(values[i], term[i]); });
    }
    // The hardware's conversion would change the bits of a NaN.
    if (to.dtype == DType::bfloat16)
      bits = each(values, [](float value) -> std::uint32_t { return bfloat16(value).bits; });
    if (to.dtype == DType::float32) bits = encode_real(values, DType::float32);
    to.store(first, count, bits);
  });
}

}  // namespace tessera::detail::cuda
