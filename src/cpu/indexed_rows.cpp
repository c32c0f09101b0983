// Kernels that reach whole rows through an index: tokens on their way to the experts and back.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "cpu/float_runs.hpp"
#include "cpu/indices.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"
#include "cpu/streaming.hpp"

namespace tessera::detail::cpu {

namespace {

/// The indices in `view`, which must lie in `range`, or without a view each row's own number.
class RowNumbers {
 public:
  RowNumbers(const std::optional<View>& view, const IndexRange& range)
      : listed_(view ? checked_indices(*view, range).data() : nullptr) {}

  std::int64_t operator[](std::int64_t row) const { return listed_ != nullptr ? listed_[row] : row; }

 private:
  const std::int32_t* listed_;
};

/// 0 to `count`, ordered by the row that each reads. A token that goes to several experts is then fetched once.
std::vector<std::int64_t> in_order_of_source(const RowNumbers& index, std::int64_t count, std::int64_t slots) {
  std::vector<std::int64_t> next(slots + 2), order(count);  // A counting sort of the values from -1.
  for (std::int64_t row = 0; row < count; ++row) ++next[index[row] + 2];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (std::int64_t row = 0; row < count; ++row) order[next[index[row] + 1]++] = row;
  return order;
}

}  // namespace

void run(const kernels::GatherRows& kernel, const Context& context) {
  const std::int64_t slots = kernel.from.shape[0] * kernel.divisor;
  const RowNumbers index(kernel.index, {IndexUse::gathered_row, nowhere, slots});
  const RowNumbers places(kernel.places, {IndexUse::gathered_row, 0, kernel.out.shape[0]});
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
  const auto order =
      stream && kernel.divisor > 1 ? in_order_of_source(index, kernel.count(), slots) : std::vector<std::int64_t>();
  for_each_item(context, kernel.count(), width, [&](std::int64_t item, int thread) {
    const std::int64_t row = order.empty() ? item : order[item], source = index[row] / kernel.divisor;
    std::byte* to = kernel.out.data() + places[row] * row_bytes;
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
  // A core gets nearly twice as much from memory when it reads a token's rows side by side.
  constexpr std::int64_t piece = 256;
  const ThreadScratch terms(context, piece), sums(context, piece);
  for_each_item(context, kernel.out.shape[0], k * width, [&](std::int64_t token, int thread) {
    for (std::int64_t first = 0; first < width; first += piece) {
      const std::int64_t count = std::min(piece, width - first);
      float* sum = place_for_floats(kernel.out, token * width + first, sums.of(thread));
      std::fill_n(sum, count, 0.0F);
      for (std::int64_t slot = token * k; slot < (token + 1) * k; ++slot) {
        if (places[slot] == nowhere) continue;
        const float* term = read_floats(kernel.from, places[slot] * width + first, count, terms.of(thread));
        math.add_scaled(term, kernel.weights ? kernel.weights->data<float>()[slot] : 1, sum, count);
      }
      write_floats(kernel.out, token * width + first, count, sum);
    }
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
