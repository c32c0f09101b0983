#include <fmt/format.h>

#include "cli/job.hpp"

namespace tessera::cli {
namespace {

/// Prediction modules are converted with the rest if they are whole. Parts of one are only carried over.
std::unique_ptr<LanguageModel> model_to_convert(Rank& rank, const Job& job) {
  const AnyConfig family = read_any_config(job.config());
  const auto* deepseek = std::get_if<DeepSeekConfig>(&family);
  if (deepseek != nullptr && deepseek->prediction_depth > 0) {
    auto model = job.create(rank, {.prediction_weight = 1});
    if (job.stores_all(*model)) return model;
  }
  return job.create(rank);
}

}  // namespace

void run_convert(const CommonOptions& common, const ConvertOptions& options) {
  const ExportOptions& output = options.output;
  if (options.fp8_block && output.weights != "fp8") throw InputError("--fp8-block belongs to --weights fp8");
  if (common.quantization != "none") {
    throw InputError("--quantization is for running a model. To store its weights as FP8, give --weights fp8.");
  }
  require_model_destination(output.out);
  require_no_model(output);
  const Job job(common);
  job.launch([&](Rank& rank) {
    const auto model = model_to_convert(rank, job);
    const SaveSummary saved = job.convert(*model, options);

    const std::int64_t parameters = ParameterList(*model).weight_count();
    Record record;
    record.text("out", output.out).text("weights", output.weights).integer("parameters", parameters);
    record.integer("fp8_tensors", saved.fp8_tensors).integer("carried_tensors", saved.carried_tensors);
    const std::string carried =
        saved.carried_tensors > 0 ? fmt::format(", with {} tensors that the model does not use", saved.carried_tensors)
                                  : "";
    job.report(rank, record,
               fmt::format("wrote {} weights as {} to {}{}\n", parameters, output.weights, output.out, carried));
  });
}

}  // namespace tessera::cli
