// The forward pass of the gated delta rule: chunk by chunk, or as the plain recurrence for a single position.

#include <algorithm>

#include "cpu/delta_chunk.hpp"
#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"

namespace tessera::detail::cpu {
namespace {

class DeltaForward {
 public:
  static std::int64_t scratch_floats(const DeltaSizes& sizes) {
    return DeltaChunk::scratch_floats(sizes) + 2 * sizes.rows * sizes.padded_value_dim +
           sizes.members * sizes.state_floats();
  }

  DeltaForward(const kernels::DeltaRule& kernel, const DeltaSizes& sizes, std::int64_t group, ScratchCursor scratch)
      : sizes_(sizes),
        chunk_(kernel, sizes, group, scratch),
        updates_(scratch.take(sizes.rows, sizes.padded_value_dim)),
        out_(scratch.take(sizes.rows, sizes.padded_value_dim)),
        states_(scratch.take(state_rows(), sizes.padded_value_dim)),
        stored_{kernel.state ? kernel.state->data<float>() + group * state_rows() * sizes.value_dim : nullptr,
                sizes.value_dim} {
    if (kernel.state && stored_.stride == states_.stride) states_ = stored_;
  }

  void run() {
    const bool copies_state = stored_.data != nullptr && stored_.data != states_.data;
    for (std::int64_t row = 0; copies_state && row < state_rows(); ++row)
      std::fill(std::copy_n(stored_.row(row), sizes_.value_dim, states_.row(row)), states_.row(row + 1), 0.0F);
    for (std::int64_t first = 0; first < sizes_.length; first = chunk_.span.end()) {
      chunk_.read_keys(chunk_.span_from(first));
      if (chunk_.span.count > 1) chunk_.score(true);
      for (std::int64_t member = 0; member < sizes_.members; ++member) run_member(member);
    }
    for (std::int64_t row = 0; copies_state && row < state_rows(); ++row)
      std::copy_n(states_.row(row), sizes_.value_dim, stored_.row(row));
  }

 private:
  std::int64_t state_rows() const { return sizes_.members * sizes_.key_dim; }

  void run_member(std::int64_t member) {
    const PaddedRows state{states_.row(member * sizes_.key_dim), states_.stride};
    const DeltaSpan& span = chunk_.span;
    chunk_.read_gates(member);
    chunk_.weigh_keys();
    chunk_.recall(member, state);
    chunk_.solve(updates_);
    if (span.count == 1) {
      chunk_.advance(updates_, state);
      chunk_.multiply(chunk_.q, sizes_.key_dim, state, out_, false);
    } else {
      chunk_.weigh_queries();
      chunk_.multiply(chunk_.q, span.restarts ? 0 : sizes_.key_dim, state, out_, false);
      sizes_.multiply({span.count, span.count, out_.stride, chunk_.mixing.data, chunk_.mixing.stride, 1, updates_.data,
                       updates_.stride, out_.data, out_.stride, true, chunk_.kept.data()});
      chunk_.advance(updates_, state);
    }
    for (std::int64_t i = 0; i < span.count; ++i)
      write_floats(chunk_.kernel.out, chunk_.value_row(i, member) * sizes_.value_dim, sizes_.value_dim, out_.row(i));
  }

  const DeltaSizes& sizes_;
  DeltaChunk chunk_;
  PaddedRows updates_, out_;
  PaddedRows states_, stored_;  ///< Of all members: as products take them, and as the caller keeps them.
};

}  // namespace

void run(const kernels::DeltaRule& kernel, const Context& context) {
  if (kernel.out.size() == 0) return;
  const DeltaSizes sizes(kernel, context);
  const ThreadScratch scratch(context, DeltaForward::scratch_floats(sizes));
  for_each_uneven_task(context, sizes.useful_threads(context), sizes.groups, [&](std::int64_t group, int thread) {
    DeltaForward(kernel, sizes, group, ScratchCursor(scratch.of(thread))).run();
  });
}

}  // namespace tessera::detail::cpu
