#include <fmt/core.h>

#include "cli/job.hpp"

namespace tessera::cli {

void run_convert(const CommonOptions& common, const ExportOptions& options) {
  require_model_destination(options.out);
  require_no_model(options);
  const Job job(common);
  const AnyConfig family = read_any_config(job.config());
  const auto* deepseek = std::get_if<DeepSeekConfig>(&family);
  const bool predicts = deepseek != nullptr && deepseek->prediction_depth > 0 && job.stores_predictors();
  job.launch([&](Rank& rank) {
    const auto model = job.create(rank, {.prediction_weight = predicts ? 1.0F : 0.0F});
    job.fill(*model);
    job.save(*model, options);

    const std::int64_t parameters = ParameterList(*model).weight_count();
    Record record;
    record.text("out", options.out).text("weights", options.weights).integer("parameters", parameters);
    job.report(rank, record, fmt::format("wrote {} weights as {} to {}\n", parameters, options.weights, options.out));
  });
}

}  // namespace tessera::cli
