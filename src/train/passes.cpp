#include "tessera/train/passes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "parameter/parameter_state.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera {

float accumulate_gradients(const LanguageModel& model, const TokenBatch& batch, std::int64_t microbatches) {
  if (microbatches < 1 || microbatches > batch.rows) {
    throw InputError(fmt::format("a batch of {} rows cannot be cut into {} microbatches", batch.rows, microbatches));
  }
  // A batch that lacks its targets altogether is a mistake, which the pass reports.
  if (batch.counted_targets() == 0 && std::ssize(batch.targets) == batch.rows * batch.length) {
    for (const NamedParameter& entry : ParameterList(model)) entry.parameter.state().had_empty_batch = true;
    return std::numeric_limits<float>::quiet_NaN();
  }
  std::optional<ShardedTensor<float, Auto>> total;
  for (std::int64_t i = 0; i < microbatches; ++i) {
    const std::int64_t first = batch.rows * i / microbatches;
    const std::int64_t rows = batch.rows * (i + 1) / microbatches - first;
    const auto loss =
        microbatches == 1 ? model.training_loss(batch, batch) : model.training_loss(batch.slice(first, rows), batch);
    backward(loss);
    total = total ? *total + detach(loss) : detach(loss);
  }
  const auto finished = reshard<P<"">>(*total);
  return model.rank().device().holds_values() ? item(finished) : 0;
}

Evaluation evaluate(const LanguageModel& model, const TokenData& data, std::int64_t batch_rows,
                    const std::function<void(const TokenBatch&, const Evaluation&)>& after_batch) {
  if (batch_rows < 1) throw InputError(fmt::format("evaluate: a batch has at least one row, not {}", batch_rows));
  const NoGradients untracked(model.rank());
  Evaluation result;
  double total = 0;
  for (std::int64_t first = 0; first < data.rows(); first += std::min(batch_rows, data.rows())) {
    const TokenBatch batch = data.batch(first, batch_rows);
    total += item(model.summed_loss(batch));
    result.targets += batch.counted_targets();
    result.loss = total / static_cast<double>(std::max<std::int64_t>(result.targets, 1));
    if (after_batch) after_batch(batch, result);
  }
  if (result.targets == 0) throw InputError("evaluate: the data has no target, so it has no loss");
  return result;
}

}  // namespace tessera
