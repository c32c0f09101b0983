#pragma once
// Gradient accumulation and evaluation. Every rank makes these calls, and gets the same result.

#include <cstdint>
#include <functional>

#include "tessera/data/token_data.hpp"
#include "tessera/models/language_model.hpp"

namespace tessera {
namespace detail {

/// `accumulate_gradients`, without waiting for the loss. The result gives that.
std::function<float()> start_accumulating(const LanguageModel& model, const Batch& batch, std::int64_t microbatches,
                                          const Objective& objective);

}  // namespace detail

/// Adds the gradient of the batch's training loss to the parameters, and returns that loss. It is `objective` plus the
/// model's aux losses. Without an objective it is the model's own loss, which by default is `next_token_loss`.
///
/// The rows are run as `microbatches` parts. The mean is over all counted targets, so the cut changes nothing, and no
/// gradient is reduced over `data` until an optimizer asks for it.
///
/// A batch in which no target counts adds nothing, and its loss is NaN. An optimizer skips a step that had only such
/// batches.
float accumulate_gradients(const LanguageModel& model, const Batch& batch, std::int64_t microbatches = 1,
                           const Objective& objective = {});

/// The same, for rows that every rank holds whole.
float accumulate_gradients(const LanguageModel& model, const TokenBatch& batch, std::int64_t microbatches = 1,
                           const Objective& objective = {});

/// `objective` on one batch, or without one the mean cross-entropy. It adds no aux loss, and routers do not count.
float evaluate(const LanguageModel& model, const Batch& batch, std::int64_t microbatches = 1,
               const Objective& objective = {});

/// A model's cross-entropy on some data, in nats.
struct Evaluation {
  double loss = 0;           ///< The mean over all counted targets.
  std::int64_t targets = 0;  ///< The number of counted targets.
};

/// The loss on all of `data`, in batches of `batch_rows`. `after_batch`, if given, is told of each and of the loss so
/// far. Data without a target is an `InputError`.
Evaluation evaluate(const LanguageModel& model, const TokenData& data, std::int64_t batch_rows,
                    const std::function<void(const TokenBatch&, const Evaluation&)>& after_batch = {});

}  // namespace tessera
