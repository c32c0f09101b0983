// What a job writes: exports, and the description of its model in a checkpoint.

#include <fmt/format.h>

#include "cli/console.hpp"
#include "cli/job.hpp"
#include "io/file.hpp"
#include "io/model_files.hpp"
#include "tessera/io/weight_folder.hpp"

namespace tessera::cli {
namespace {

/// In a checkpoint: what `record_source` kept of the model that the run started from.
constexpr const char* source_record = "source.safetensors";

}  // namespace

void require_model_destination(const std::string& out) {
  if (out.empty()) throw InputError("--out: the folder's name is empty");
  if (Checkpoint::is_at(out)) throw InputError(fmt::format("--out: {} is a checkpoint, which must stay as it is", out));
}

void require_no_model(const ExportOptions& options) {
  std::error_code ignored;
  if (options.overwrite || !std::filesystem::is_directory(options.out, ignored) ||
      !WeightFolder::has_weights(options.out))
    return;
  throw InputError(
      fmt::format("--out: {} holds a model. Replace it with --overwrite, or choose another folder.", options.out));
}

std::optional<std::filesystem::path> Job::source() const {
  if (!companions_) return std::nullopt;
  if (detail::entry_exists(*companions_ / source_record)) return *companions_ / source_record;
  const bool is_model = detail::is_folder(*companions_) && !Checkpoint::is_at(*companions_);
  return is_model && WeightFolder::has_weights(*companions_) ? companions_ : std::nullopt;
}

SaveOptions Job::save_options(const ExportOptions& options) const {
  return {.dtype = dtype_named(options.weights), .max_file_bytes = options.max_file_bytes, .source = source()};
}

void Job::save(const LanguageModel& model, const ExportOptions& options) const {
  finish_export(model.rank(), save_model(model, config_, options.out, save_options(options)), options.out);
}

SaveSummary Job::convert(const LanguageModel& model, const ConvertOptions& options) const {
  explain_weights(model.rank());
  SaveOptions how = save_options(options.output);
  how.fp8_block = options.fp8_block;
  how.stack_layers = options.layout == "scanned";
  if (options.experts) how.stack_experts = *options.experts == "stacked";
  FillParameters give_values;
  if (checkpoint_) give_values = [this](const ParameterList& part) { checkpoint_->load(model_group, part); };
  if (!has_weights()) give_values = [this](const ParameterList& part) { initialize(part, options_.seed); };
  SaveSummary summary = convert_model(model, config_, options.output.out, how, give_values);
  finish_export(model.rank(), summary, options.output.out);
  return summary;
}

void Job::finish_export(const Rank& rank, const SaveSummary& summary, const std::filesystem::path& out) const {
  if (!rank.is_first()) return;
  if (companions_) copy_companion_files(*companions_, out);
  if (!has_tokenizer(out) && !(companions_ && detail::entry_exists(*companions_ / detail::model_files::chat_template)))
    detail::remove_entry(out / detail::model_files::chat_template);
  text_.describe_in(out);
  if (companions_ && !detail::is_folder(*companions_)) {
    note(fmt::format("{} is gone, so the export lacks its tokenizer and its unused tensors", companions_->string()));
  }
  if (has_tokenizer(out) && !text_.names_tokenizer() && !(companions_ && has_tokenizer(*companions_))) {
    note(fmt::format("{} has a tokenizer that did not come with this model; remove it unless it fits", out.string()));
  }
  if (summary.requantized) {
    note(
        "weights that were FP8 have been rounded to FP8 again, which rounds small changes away and adds its own "
        "error; evaluate the export, or write it with --weights bfloat16");
  }
  if (summary.beyond_transformers) {
    note(fmt::format("{}, which transformers does not read correctly; see --fp8-block and --experts of convert",
                     *summary.beyond_transformers));
  }
}

void Job::describe_in(const std::filesystem::path& folder, const LanguageModel& model) const {
  config_.write(folder);
  if (companions_) copy_companion_files(*companions_, folder);
  text_.describe_in(folder);
  if (const auto files = source()) record_source(model, config_, *files, folder / source_record);
}

void Job::follow(const std::filesystem::path& checkpoint) {
  if (!folder_ || checkpoint_) companions_ = checkpoint;
}

}  // namespace tessera::cli
