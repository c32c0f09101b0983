// Kernels that reach whole rows through an index: tokens on their way to the experts and back.

#include <algorithm>
#include <cstring>

#include "cpu/float_runs.hpp"
#include "cpu/indices.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"
#include "cpu/streaming.hpp"

namespace tessera::detail::cpu {

void run(const kernels::GatherRows& kernel, const Context& context) {
  const auto index =
      checked_indices(kernel.index, {IndexUse::gathered_row, nowhere, kernel.from.shape[0] * kernel.divisor});
  if (kernel.out.size() == 0) return;
  const RowMath& math = row_math();
  const std::int64_t width = kernel.out.shape[1], row_bytes = width * size_of(kernel.out.dtype);
  const ThreadScratch buffers(context, kernel.weights ? width : 0);
  // Each streamed row ends in a fence, which only a long one pays for.
  const bool stream = outgrows_caches(kernel.out) && row_bytes >= 4096 && bypassing_pays();
  const auto copy_row = [&](const void* from, void* to) {
    if (stream) return stream_bytes(from, to, row_bytes);
    std::memcpy(to, from, row_bytes);
  };
  for_each_item(context, std::ssize(index), width, [&](std::int64_t row, int thread) {
    const std::int64_t source = index[row] / kernel.divisor;
    std::byte* to = kernel.out.data() + row * row_bytes;
    if (index[row] == nowhere) {  // What `SortKeys` leaves after the last key.
      std::memset(to, 0, row_bytes);
    } else if (kernel.weights) {
      float* weighted = buffers.of(thread);
      const float* in = read_floats(kernel.from, source * width, width, weighted);
      math.affine(in, kernel.weights->data<float>()[index[row]], 0, weighted, width);
      if (kernel.out.dtype == DType::float32) {
        copy_row(weighted, to);
      } else {
        narrow(weighted, to, kernel.out.dtype, width);
      }
    } else {
      copy_row(kernel.from.data() + source * row_bytes, to);
    }
  });
}

void run(const kernels::SumRows& kernel, const Context& context) {
  const auto places = checked_indices(kernel.places, {IndexUse::summed_row, nowhere, kernel.from.shape[0]});
  if (kernel.out.size() == 0) return;
  const RowMath& math = row_math();
  const std::int64_t width = kernel.out.shape[1], k = kernel.places.shape[1];
  const ThreadScratch terms(context, width), sums(context, width);
  for_each_item(context, kernel.out.shape[0], k * width, [&](std::int64_t token, int thread) {
    float* sum = place_for_floats(kernel.out, token * width, sums.of(thread));
    std::fill_n(sum, width, 0.0F);
    for (std::int64_t slot = token * k; slot < (token + 1) * k; ++slot) {
      if (places[slot] == nowhere) continue;
      const float* term = read_floats(kernel.from, places[slot] * width, width, terms.of(thread));
      math.add_scaled(term, kernel.weights ? kernel.weights->data<float>()[slot] : 1, sum, width);
    }
    write_floats(kernel.out, token * width, width, sum);
  });
}

void run(const kernels::RowDots& kernel, const Context& context) {
  const auto places = checked_indices(kernel.places, {IndexUse::dotted_row, nowhere, kernel.rows.shape[0]});
  const RowMath& math = row_math();
  const std::int64_t width = kernel.tokens.shape[1], k = kernel.places.shape[1];
  const ThreadScratch tokens(context, width), rows(context, width);
  auto* out = kernel.out.data<float>();
  for_each_item(context, kernel.out.shape[0], k * width, [&](std::int64_t token, int thread) {
    const float* values = read_floats(kernel.tokens, token * width, width, tokens.of(thread));
    for (std::int64_t slot = token * k; slot < (token + 1) * k; ++slot) {
      out[slot] = 0;
      if (places[slot] == nowhere) continue;
      const float* row = read_floats(kernel.rows, places[slot] * width, width, rows.of(thread));
      out[slot] = static_cast<float>(math.dot(values, row, width));
    }
  });
}

}  // namespace tessera::detail::cpu
