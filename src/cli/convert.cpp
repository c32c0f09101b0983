#include <fmt/format.h>

#include "cli/export.hpp"
#include "formats/output/places.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::cli {
namespace {

/// Prediction modules are converted with the rest if they are whole. Parts of one are only carried over.
std::unique_ptr<LanguageModel> model_to_convert(Rank& rank, const Job& job) {
  if (!ModelRegistry().describe(job.config()).prediction_modules.empty()) {
    auto model = job.create(rank, {.prediction_weight = 1});
    if (job.stores_all(*model)) return model;
  }
  return job.create(rank);
}

/// A run's folder takes an export of that run. Any other model would hide the run, and so must be asked for.
void require_convertible(const Job& job, const ExportOptions& output) {
  if (job.checkpoint() && job.checkpoint()->values().contains(detail::run_values::no_finite_loss))
    throw InputError(fmt::format("--model: {} gives no finite loss, and is not exported", job.options().model));
  std::error_code ignored;
  const bool has_run = !CheckpointFolder::steps_in(detail::checkpoints_of(output.out)).empty();
  if (has_run && !output.overwrite && !std::filesystem::equivalent(job.options().model, output.out, ignored)) {
    throw InputError(fmt::format("--out: {} holds a run. Replace its model with --overwrite, or choose another folder.",
                                 output.out));
  }
  require_vacancy(job, output, has_run && output.overwrite);
}

/// The model passes through memory a tensor at a time.
SaveSummary convert(const Job& job, const LanguageModel& model, const ConvertOptions& options,
                    const detail::CompanionFiles& companions) {
  job.explain_weights(model.rank());
  detail::ModelFacts facts = job.facts();
  facts.untrained = job.start() == Start::from_scratch;
  if (job.text().names_tokenizer()) facts.reads_bytes = job.text().takes_bytes();
  facts.delayed_ranges = job.delayed_ranges(model);
  detail::supersede_checkpoints(facts, options.output.out);

  SaveOptions how = save_options(options.output, companions, facts);
  if (job.folder()) how.source = tensor_source_in(*job.folder());
  how.fp8_block = options.fp8_block;
  how.stack_layers = options.layout == "scanned";
  if (options.experts) how.stack_experts = *options.experts == "stacked";
  FillParameters give_values;
  if (job.checkpoint()) give_values = [&](const ParameterList& part) { job.checkpoint()->load(model_group, part); };
  if (!job.has_weights()) give_values = [&](const ParameterList& part) { initialize(part, job.options().seed); };
  return convert_model(model, job.config(), options.output.out, how, give_values);
}

}  // namespace

void run_convert(const CommonOptions& common, const ConvertOptions& options) {
  const ExportOptions& output = options.output;
  if (options.fp8_block && output.weights != "fp8") throw InputError("--fp8-block belongs to --weights fp8");
  if (common.quantization != "none") {
    throw InputError("--quantization is for running a model. To store its weights as FP8, give --weights fp8.");
  }
  require_model_destination(output.out);
  const Job job(common);
  require_convertible(job, output);
  const detail::CompanionFiles companions = companions_of(job, output);
  job.launch([&](Rank& rank) {
    const auto model = model_to_convert(rank, job);
    const SaveSummary saved = convert(job, *model, options, companions);
    note_export(rank, saved);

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
