// Picks a few elements from each row, or puts them back.

#include <algorithm>

#include "cpu/float_runs.hpp"
#include "cpu/indices.hpp"
#include "cpu/kernels.hpp"

namespace tessera::detail::cpu {

void run(const kernels::TakeAlong& kernel, const Context& context) {
  const std::int64_t columns = kernel.whole.shape[1], k = kernel.index.shape[1];
  const auto index = checked_indices(kernel.index, {IndexUse::column, 0, columns});
  const View& from = kernel.put ? kernel.taken : kernel.whole;
  const View& to = kernel.put ? kernel.whole : kernel.taken;
  if (to.size() == 0) return;
  const std::int64_t from_width = from.shape[1], to_width = to.shape[1];
  const ThreadScratch inputs(context, from_width), outputs(context, to_width);
  for_each_item(context, to.shape[0], columns + k, [&](std::int64_t row, int thread) {
    const float* in = read_floats(from, row * from_width, from_width, inputs.of(thread));
    float* out = place_for_floats(to, row * to_width, outputs.of(thread));
    const auto chosen = index.subspan(row * k, k);
    if (kernel.put) {
      std::fill_n(out, columns, 0.0F);
      for (std::int64_t j = 0; j < k; ++j) out[chosen[j]] += in[j];
    } else {
      for (std::int64_t j = 0; j < k; ++j) out[j] = in[chosen[j]];
    }
    write_floats(to, row * to_width, to_width, out);
  });
}

}  // namespace tessera::detail::cpu
