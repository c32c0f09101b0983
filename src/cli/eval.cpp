#include <fmt/format.h>

#include <cmath>
#include <optional>

#include "commands.hpp"
#include "console.hpp"
#include "results.hpp"
#include "tessera/data/describe.hpp"
#include "tessera/formats/logits_file.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/train/model_source.hpp"
#include "tessera/train/passes.hpp"

namespace tessera::cli {

void run_eval(const EvalCommand& command) {
  Console console;
  const ModelSource source(command.settings, {.reporter = console.reporter()});
  const bool keeps_logits = !command.logits.empty();
  source.require_apart("--logits", command.logits, *command.data.data);
  if (keeps_logits) LogitsFile::require_destination(command.logits);
  const TokenData data = source.open_data(command.data, source.trained_row_length().value_or(4096));
  if (!command.data.seq.given() && source.trained_row_length() == data.length() && command.settings.place().index == 0)
    note(fmt::format("sequences have {} tokens, as in the run that trained this model", data.length()));
  source.launch([&](Rank& rank) {
    std::optional<LogitsFile> logits;
    if (keeps_logits && rank.is_first())
      logits.emplace(command.logits, data.rows(), data.length(), source.vocabulary());
    const auto model = source.load(rank);

    const Evaluation found = [&] {
      ProgressBar bar(rank.is_first(), "sequence", 0, data.rows());
      std::int64_t rows = 0;
      return evaluate(*model, data, command.batch, [&](const TokenBatch& batch, const Evaluation& so_far) {
        if (keeps_logits) {
          const std::vector<float> values = to_vector(model->logits(batch, 0));
          if (logits) logits->append(values);
        }
        bar.update(rows += batch.rows, fmt::format("loss {:.4f}", so_far.loss));
      });
    }();
    if (!std::isfinite(found.loss))
      throw Error(fmt::format("the loss of {} is {}", *command.settings.model, found.loss));
    if (logits) logits->commit();

    Json result{{"loss", found.loss}, {"perplexity", std::exp(found.loss)}, {"targets", found.targets}};
    add_counts(result, data.counts());
    const std::string contents = describe_contents(data);
    report(rank, command.json, result,
           fmt::format("loss {:.6f} (perplexity {:.2f}) over {} targets{}\n", found.loss, std::exp(found.loss),
                       found.targets, contents.empty() ? "" : " in " + contents));
  });
}

}  // namespace tessera::cli
