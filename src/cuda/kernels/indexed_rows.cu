// Kernels that reach rows or elements through an index: tokens on their way to the experts and back.

#include "cuda/kernels/faults.cuh"

namespace tessera::detail::cuda {

const std::int32_t* checked_indices(const View& view, const IndexRange& range, const Context& context) {
  const std::int32_t* indices = view.data<std::int32_t>();
  Fault* fault = context.fault;
  for_each_index(context, view.size(), [=] __device__(std::int64_t i) {
    if (!range.admits(indices[i])) report(fault, {Fault::index, range, false, indices[i]});
  });
  return indices;
}

void run(const kernels::GatherRows& kernel, const Context& context) {
  const std::int64_t divisor = kernel.divisor, slots = kernel.from.shape[0] * divisor, width = kernel.out.shape[1];
  const std::int64_t height = kernel.out.shape[0];
  const CheckedIndices index(kernel.index, {IndexUse::gathered_row, nowhere, slots}, width > 0, context);
  const CheckedIndices places(kernel.places, {IndexUse::gathered_row, 0, height}, width > 0, context);
  const float* weights = kernel.weights ? kernel.weights->data<float>() : nullptr;
  const Elements from = kernel.from, out = kernel.out;
  for_each_row_pack(context, kernel.count(), width, [=] __device__(std::int64_t row, std::int64_t column, int count) {
    const std::int64_t slot = index[row], place = places[row];
    Bits bits{};
    if (within(slot, slots)) bits = from.load(slot / divisor * width + column, count);
    if (within(slot, slots) && weights != nullptr) {
      const float weight = weights[slot];
      bits = encode_real(each(decode_real(bits, from.dtype), [=](float value) { return value * weight; }), out.dtype);
    }
    if (within(place, height)) out.store(place * width + column, count, bits);
  });
}

void run(const kernels::SumRows& kernel, const Context& context) {
  const std::int64_t rows = kernel.from.shape[0], width = kernel.out.shape[1], k = kernel.places.shape[1];
  const CheckedIndices places(kernel.places, {IndexUse::summed_row, nowhere, rows}, width > 0, context);
  const float* weights = kernel.weights ? kernel.weights->data<float>() : nullptr;
  const Reals from = kernel.from, out = kernel.out;
  for_each_row_pack(context, kernel.out.shape[0], width,
                    [=] __device__(std::int64_t token, std::int64_t column, int count) {
                      Pack sum{};
                      for (std::int64_t slot = token * k; slot < (token + 1) * k; ++slot) {
                        const std::int64_t place = places[slot];
                        if (place == nowhere) continue;
                        const Pack term = from.load(place * width + column, count);
                        const float weight = weights != nullptr ? weights[slot] : 1;
                        sum = tabulate([&](int i) { return fmaf(term[i], weight, sum[i]); });
                      }
                      out.store(token * width + column, count, sum);
                    });
}

void run(const kernels::RowDots& kernel, const Context& context) {
  const std::int64_t height = kernel.rows.shape[0], width = kernel.tokens.shape[1], k = kernel.places.shape[1];
  const CheckedIndices places(kernel.places, {IndexUse::dotted_row, nowhere, height}, true, context);
  const Reals tokens = kernel.tokens, rows = kernel.rows;
  const Floats out = kernel.out;
  for_each_team(context, kernel.out.size(), width, [=] __device__(std::int64_t slot, const Team& team) {
    const std::int64_t place = places[slot], token = slot / k;
    const double dot = team.sum(within(place, height) ? width : 0, [&](std::int64_t column, int count) {
      const Pack a = tokens.load(token * width + column, count), b = rows.load(place * width + column, count);
      return tabulate([&](int i) { return a[i] * b[i]; });
    });
    if (team.member == 0) out[slot] = static_cast<float>(dot);
  });
}

void run(const kernels::TakeAlong& kernel, const Context& context) {
  const std::int64_t columns = kernel.whole.shape[1], k = kernel.index.shape[1];
  const CheckedIndices index(kernel.index, {IndexUse::column, 0, columns}, columns > 0, context);
  const Reals whole = kernel.whole, taken = kernel.taken;
  if (!kernel.put) {
    return for_each_index(context, kernel.taken.size(), [=] __device__(std::int64_t slot) {
      const std::int64_t column = index[slot];
      taken.set(slot, column != nowhere ? whole.at(slot / k * columns + column) : 0);
    });
  }
  for_each_row_pack(context, kernel.whole.shape[0], columns,
                    [=] __device__(std::int64_t row, std::int64_t column, int count) {
                      Pack sum{};
                      for (std::int64_t slot = row * k; slot < (row + 1) * k; ++slot) {
                        const std::int64_t lane = index[slot] - column;
                        const float value = taken.at(slot);
                        sum = tabulate([&](int i) { return i == lane ? sum[i] + value : sum[i]; });
                      }
                      whole.store(row * columns + column, count, sum);
                    });
}

}  // namespace tessera::detail::cuda
