#include <fmt/format.h>

#include <cmath>
#include <optional>
#include <span>

#include "cli/console.hpp"
#include "cli/data_choice.hpp"
#include "cli/job.hpp"
#include "formats/output/places.hpp"
#include "tessera/formats/safetensors.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/train/passes.hpp"

namespace tessera::cli {
namespace {

bool holds_logits(const std::string& path) {
  try {
    const SafetensorsFile file(path);
    return file.tensors().size() == 1 && file.find("logits") != nullptr;
  } catch (const InputError&) {
    return detail::InputFile(path).size() == 0;
  }
}

void require_logits_destination(const std::string& path) {
  detail::require_free_file(path);
  if (detail::entry_exists(path) && !holds_logits(path))
    throw InputError(fmt::format("--logits: {} holds something else than logits, and is not replaced", path));
}

}  // namespace

void run_eval(const CommonOptions& common, const EvalOptions& options) {
  const Job job(common);
  job.require_apart("--logits", options.logits, options.data.sources);
  if (!options.logits.empty()) require_logits_destination(options.logits);
  const TokenData data = job.open_data(options.data, job.facts().row_length.value_or(4096));
  if (!options.data.length && job.facts().row_length == data.length() && common.place().index == 0)
    note(fmt::format("rows have {} tokens, as in the run that trained this model", data.length()));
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
    record_counts(data, record);
    const std::string contents = contents_of(data);
    job.report(rank, record,
               fmt::format("loss {:.6f} (perplexity {:.2f}) over {} targets{}\n", result.loss, std::exp(result.loss),
                           result.targets, contents.empty() ? "" : " in " + contents));
  });
}

}  // namespace tessera::cli
