// Chooses each token's experts.

#include <algorithm>
#include <array>
#include <span>

#include "cpu/indices.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/row_math.hpp"
#include "runtime/top_k_key.hpp"

namespace tessera::detail::cpu {
namespace {

/// Ranking a score costs about as much as moving this many elements.
constexpr std::int64_t elements_per_score = 8;

/// The best entries so far, best first, in at least one place.
class RunningTopK {
 public:
  RunningTopK(TopKKey* memory, std::int64_t places) : places_(memory, places) { std::ranges::fill(places_, 0); }

  void enter(TopKKey entry) {
    if (entry < places_.back()) return;
    for (TopKKey& holder : places_) {
      const TopKKey better = std::max(holder, entry);
      entry = std::min(holder, entry);
      holder = better;
    }
  }

  void enter_columns(const float* scores, std::int64_t first, std::int64_t count) {
    for (std::int64_t column = first; column < first + count; ++column) enter(top_k_key(scores[column], column));
  }

  std::span<const TopKKey> winners() const { return places_; }

 private:
  std::span<TopKKey> places_;
};

float group_score(const float* scores, std::int64_t size, std::int64_t scored) {
  std::array<TopKKey, 2> memory{};
  RunningTopK best(memory.data(), std::min(scored, size));
  best.enter_columns(scores, 0, size);
  float sum = 0;
  for (const TopKKey winner : best.winners()) sum += scores[index_of(winner)];
  return sum;
}

/// `memory` has room for `kept_groups + k` entries.
void choose(const kernels::TopK& kernel, const float* scores, TopKKey* memory, std::span<std::int32_t> choices) {
  const std::int64_t columns = kernel.scores.shape[1], size = columns / kernel.groups;
  RunningTopK best(memory + kernel.kept_groups, std::ssize(choices));
  if (kernel.kept_groups == kernel.groups) {
    best.enter_columns(scores, 0, columns);
  } else {
    RunningTopK kept(memory, kernel.kept_groups);
    for (std::int64_t group = 0; group < kernel.groups; ++group) {
      kept.enter(top_k_key(group_score(scores + group * size, size, kernel.scored_per_group), group));
    }
    for (const TopKKey group : kept.winners()) best.enter_columns(scores, index_of(group) * size, size);
  }
  std::ranges::transform(best.winners(), choices.begin(), index_of);
}

}  // namespace

void run(const kernels::TopK& kernel, const Context& context) {
  require_enough_columns(kernel);
  const auto choices = indices_in(kernel.choices), counts = indices_in(kernel.counts);
  std::ranges::fill(counts, 0);
  if (choices.empty()) return;
  const RowMath& math = row_math();
  const std::int64_t columns = kernel.scores.shape[1], k = kernel.choices.shape[1];
  const ThreadScratch biased(context, columns);
  const std::int64_t stride = round_up(kernel.kept_groups + k, 8);  // Whole cache lines for each thread.
  const std::shared_ptr<TopKKey> podiums = context.scratch<TopKKey>(stride * context.threads);
  for_each_item(context, kernel.scores.shape[0], columns * elements_per_score, [&](std::int64_t row, int thread) {
    const float* scores = kernel.scores.data<float>() + row * columns;
    if (kernel.bias) {
      math.zip(kernels::BinaryOp::add, scores, kernel.bias->data<float>(), biased.of(thread), columns);
      scores = biased.of(thread);
    }
    choose(kernel, scores, podiums.get() + thread * stride, choices.subspan(row * k, k));
  });
  for (const std::int32_t column : choices) ++counts[column];
}

}  // namespace tessera::detail::cpu
