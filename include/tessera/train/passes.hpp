#pragma once
// Running a model over data. Every rank makes these calls, with the same arguments, and gets the same result.

#include <cstdint>
#include <functional>

#include "tessera/data/token_data.hpp"
#include "tessera/models/language_model.hpp"

namespace tessera {

/// Adds the gradient of the batch's training loss to the parameters, and returns that loss.
///
/// The rows are run as `microbatches` parts. The mean is over all counted targets, so the cut changes nothing, and no
/// gradient is reduced over `data` until an optimizer asks for it.
///
/// A batch without a target adds nothing, and its loss is NaN. An optimizer skips a step that had only such batches.
float accumulate_gradients(const LanguageModel& model, const TokenBatch& batch, std::int64_t microbatches = 1);

/// A model's cross-entropy on some data, in nats.
struct Evaluation {
  double loss = 0;           ///< The mean over all counted targets.
  std::int64_t targets = 0;  ///< How many those are.
};

/// The loss on all of `data`, in batches of `batch_rows`. `after_batch`, if given, is told of each and of the loss so
/// far. Data without a target is an `InputError`.
Evaluation evaluate(const LanguageModel& model, const TokenData& data, std::int64_t batch_rows,
                    const std::function<void(const TokenBatch&, const Evaluation&)>& after_batch = {});

}  // namespace tessera
