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

}  // namespace

void run(const kernels::Reduce& kernel, const Context& context) {
  const std::int64_t rows = kernel.x.shape[1], columns = kernel.x.shape[2];
  if (columns == 1 && rows > 0) return reduce_rows(kernel, context);
  const Reals x = kernel.x;
  const auto term = [=] __device__(std::int64_t matrix, std::int64_t row, std::int64_t column, int count) {
    return x.load((matrix * rows + row) * columns + column, count);
  };
  reduce_down(context, {kernel.x.shape[0], rows, columns, rows}, kernel.op, term, kernel.out);
}

void run(const kernels::SumSquares& kernel, const Context& context) {
  const std::int64_t size = kernel.x.size(), parts = ceil_div(size, elements_per_part);
  const Array partial = context.device.empty(DType::float32, {parts});
  const Reals x = kernel.x;
  const Floats sums = partial.view(), total = kernel.total;
  for_each_team(context, parts, size, [=] __device__(std::int64_t part, const Team& team) {
    const std::int64_t first = part * elements_per_part;
    const double sum = team.sum(std::min(+elements_per_part, size - first), [&](std::int64_t column, int count) {
      return each(x.load(first + column, count), [](float value) { return value * value; });
    });
    if (team.member == 0) sums[part] = static_cast<float>(sum);
  });
  for_each_team(context, 1, parts, [=] __device__(std::int64_t, const Team& team) {
    const double sum = team.sum(parts, [&](std::int64_t column, int count) { return sums.load(column, count); });
    if (team.member == 0) total[0] = static_cast<float>(total[0] + sum);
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
