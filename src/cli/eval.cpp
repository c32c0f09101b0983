#include <fmt/format.h>

#include <cmath>
#include <optional>
#include <span>

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "tessera/io/safetensors.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/train/passes.hpp"

namespace tessera::cli {

void run_eval(const CommonOptions& common, const EvalOptions& options) {
  const Job job(common);
  job.require_apart("--logits", options.logits, options.data.sources);
  const TokenData data = job.open_data(options.data, 4096);
  job.launch([&](Rank& rank) {
    std::optional<SafetensorsWriter> logits;
    if (!options.logits.empty() && rank.is_first()) {
      const Dims shape{data.rows(), data.length(), job.vocabulary()};
      logits.emplace(options.logits, std::vector<SafetensorsWriter::Entry>{{"logits", DType::float32, shape}});
    }
    const auto model = job.load(rank);

    const Evaluation result = [&] {
      ProgressBar bar(rank.is_first(), "row", 0, data.rows());
      std::int64_t rows = 0;
      return evaluate(*model, data, options.data.batch, [&](const TokenBatch& batch, const Evaluation& so_far) {
        if (!options.logits.empty()) {
          const std::vector<float> values = to_vector(model->logits(batch, 0));
          if (logits) logits->append(std::as_bytes(std::span(values)));
        }
        bar.update(rows += batch.rows, fmt::format("loss {:.4f}", so_far.loss));
      });
    }();
    if (!std::isfinite(result.loss)) throw Error(fmt::format("the loss of {} is {}", common.model, result.loss));
    if (logits) logits->commit();

    Record record;
    record.number("loss", result.loss).number("perplexity", std::exp(result.loss)).integer("targets", result.targets);
    job.report(rank, record,
               fmt::format("loss {:.6f} (perplexity {:.2f}) over {} targets\n", result.loss, std::exp(result.loss),
                           result.targets));
  });
}

}  // namespace tessera::cli
