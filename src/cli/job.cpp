#include "cli/job.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/console.hpp"
#include "cli/downloads.hpp"
#include "io/file.hpp"
#include "io/weights/tensor_map.hpp"
#include "tessera/io/presets.hpp"
#include "tessera/io/weight_folder.hpp"
#include "tessera/runtime/launch.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::cli {
namespace {

/// In a checkpoint: what `record_source` kept of the model that the run started from.
constexpr const char* source_record = "source.safetensors";

/// A run that was killed before it exported a model still has its checkpoints.
std::filesystem::path newest_if_unexported(const std::filesystem::path& folder, bool speaks) {
  if (detail::entry_exists(folder / "config.json")) return folder;
  const std::vector<std::int64_t> steps = CheckpointFolder::steps_in(checkpoints_of(folder));
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    try {
      return Checkpoint(CheckpointFolder::path_of(checkpoints_of(folder), *step)).path();
    } catch (const DamagedCheckpoint& damage) {
      if (step + 1 == steps.rend()) throw;
      if (speaks) note(fmt::format("--model: {}", damage.what()));
    }
  }
  return folder;
}

std::optional<Checkpoint> checkpoint_at(const std::optional<std::filesystem::path>& folder) {
  return folder && Checkpoint::is_at(*folder) ? std::optional(Checkpoint(*folder)) : std::nullopt;
}

ModelConfig with_settings(ModelConfig config, const std::vector<std::string>& settings) {
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) throw InputError(fmt::format("--set: '{}' is not of the form key=value", setting));
    apply_setting(config, setting.substr(0, equals), setting.substr(equals + 1));
  }
  return config;
}

DType dtype_named(const std::string& name) {
  if (name == "fp8") return DType::e4m3;
  return name == "bfloat16" ? DType::bfloat16 : name == "float16" ? DType::float16 : DType::float32;
}

}  // namespace

std::optional<std::filesystem::path> folder_named(const CommonOptions& options) {
  std::error_code ignored;
  if (std::filesystem::is_directory(options.model, ignored))
    return newest_if_unexported(options.model, options.place().index == 0);
  return std::nullopt;
}

ModelConfig preset_named(const std::string& model) {
  if (std::optional<ModelConfig> preset = find_preset(model)) return *std::move(preset);
  std::error_code ignored;
  if (std::filesystem::exists(model, ignored)) {
    throw InputError(fmt::format("--model: '{}' is a file. Name the folder that holds config.json.", model));
  }
  throw InputError(
      fmt::format("--model: '{}' is not a folder, a hub id such as Qwen/Qwen3-0.6B, or one of the presets ({}){}",
                  model, fmt::join(preset_names(), ", "), detail::did_you_mean(model, preset_names())));
}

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

Record bytes_by_axis(const std::vector<Traffic>& traffic) {
  Record record;
  for (const Name& axis : Mesh::standard_axes) {
    std::int64_t bytes = 0;
    for (const Traffic& entry : traffic) bytes += entry.axes.contains(axis) ? entry.bytes : 0;
    record.integer(to_string(axis), bytes);
  }
  return record;
}

Job::Job(const CommonOptions& options, Weights weights)
    : options_(options),
      mesh_(Mesh::parse(options.mesh)),
      quantization_(options.quantization),
      hub_(model_from_hub(options)),
      folder_(hub_ ? hub_->folder() : folder_named(options)),
      checkpoint_(checkpoint_at(folder_)),
      companions_(folder_),
      config_(with_settings(folder_ ? ModelConfig::read(*folder_) : preset_named(options.model), options.settings)),
      text_(options, folder_, hub_.has_value()) {
  const AnyConfig family = read_any_config(config_);
  if (const auto* hybrid = std::get_if<HybridConfig>(&family)) media_ = hybrid->media;
  const DenseConfig& sizes = base_of(family);
  vocabulary_ = sizes.vocab_size;
  layers_ = sizes.layers;
  max_positions_ = sizes.max_positions;
  options_.quantization = quantization_.setting();
  Rank rank = Rank::dry_run(mesh_);
  create_model(rank, config_);
  if (hub_ && weights == Weights::used) hub_->fetch_weights();  // Only now, when the model is known to run.
}

Job Job::with_precision(const CommonOptions& other) const {
  Job job = *this;
  job.options_.dtype = other.dtype;
  job.options_.quantization = other.quantization;
  job.options_.dispatch = other.dispatch;
  job.quantization_ = QuantizationChoice(other.quantization);
  return job;
}

std::vector<std::int32_t> Job::stop_ids() const {
  const auto names_them = [](const std::string& setting) { return setting.find("eos_token_id=") != std::string::npos; };
  const bool from_config = !folder_ || std::ranges::any_of(options_.settings, names_them);
  return from_config ? config_.end_of_sequence_ids() : read_stop_ids(*folder_, config_);
}

bool Job::stores_predictors() const {
  const std::string name = fmt::format("model.layers.{}.enorm.weight", layers_);
  if (checkpoint_) return checkpoint_->contains(model_group, name);
  return has_weights() && detail::TensorCatalog(*folder_).contains(name);
}

bool Job::stores_all(const LanguageModel& model) const {
  if (checkpoint_) {
    return std::ranges::all_of(ParameterList(model),
                               [&](const auto& entry) { return checkpoint_->contains(model_group, entry.path); });
  }
  if (!has_weights()) return false;
  const detail::TensorCatalog catalog(*folder_);
  return std::ranges::all_of(detail::map_tensors(model, weight_table(config_), {catalog}),
                             [&](const auto& tensor) { return catalog.contains(tensor.name); });
}

bool Job::has_weights() const { return checkpoint_ || (folder_ && WeightFolder::has_weights(*folder_)); }

bool Job::reads_from(const std::filesystem::path& checkpoints) const {
  std::error_code ignored;
  return checkpoint_ && std::filesystem::equivalent(checkpoint_->path() / "..", checkpoints, ignored);
}

detail::Json Job::generation_settings() const {
  const std::filesystem::path file = folder_.value_or("") / "generation_config.json";
  return folder_ && detail::entry_exists(file) ? detail::Json::read(file) : detail::Json();
}

TokenData Job::open_data(const DataChoice& choice, std::int64_t default_length) const {
  DataOptions options{.vocabulary = vocabulary_,
                      .length = choice.length,
                      .default_length = std::min(default_length, max_positions_),
                      .document_end = choice.document_end,
                      .seed = options_.seed,
                      .media = media_,
                      .longest_default = std::min<std::int64_t>(4096, max_positions_),
                      .pack = !choice.no_pack};
  if (choice.is_synthetic()) return TokenData::synthetic(options);
  if (std::ranges::count(choice.sources, "synthetic") > 0)
    throw InputError("synthetic data cannot be mixed with files");
  options.text = text_.text_options();
  std::vector<DataSource> sources(choice.sources.size());
  std::ranges::transform(choice.sources, sources.begin(), DataSource::parse);
  TokenData data = TokenData::open_all(sources, options);
  if (data.cut_documents() > 0 && options_.place().index == 0) {
    note(fmt::format(
        "{} supervised rows are longer than {} tokens, and are cut into pieces that do not see each other; raise --seq",
        data.cut_documents(), data.length()));
  }
  return data;
}

void Job::require_apart(const std::string& option, const std::string& output,
                        const std::vector<std::string>& data) const {
  namespace fs = std::filesystem;
  std::error_code ignored;
  std::vector<fs::path> inputs{quantization_.file(), options_.run_file, options_.text.tokenizer,
                               options_.text.chat_template};
  for (const std::string& source : data) std::ranges::copy(DataSource::parse(source).files, std::back_inserter(inputs));
  for (const auto& entry : folder_ ? fs::directory_iterator(*folder_, ignored) : fs::directory_iterator()) {
    const std::string name = entry.path().filename();
    if (name.ends_with("config.json") || name.starts_with("chat_template") || name.starts_with("model") ||
        name.starts_with("tokenizer"))
      inputs.push_back(entry);
  }
  for (const fs::path& input : inputs) {
    if (fs::equivalent(input, output, ignored))
      throw InputError(fmt::format("{} would overwrite the input {}", option, input.string()));
  }
}

void Job::launch(const std::function<void(Rank&)>& program) const {
  tessera::launch(mesh_,
                  {.threads = options_.threads,
                   .deadline = Deadline(options_.deadline),
                   .device = options_.device_kind(),
                   .unordered_sums = options_.unordered_sums},
                  program);
}

std::unique_ptr<LanguageModel> Job::create(Rank& rank, DecoderOptions decoder) const {
  decoder.gather_tokens = options_.dispatch == "gather";
  decoder.fp8_dispatch = options_.dispatch == "all-to-all-fp8";
  // The batch split hands a recipe to its products as an argument. Rules need the paths of a module tree.
  if (decoder.batch_split) decoder.explicit_recipe = quantization_.recipe();
  auto model = create_model(rank, config_, {dtype_named(options_.dtype), options_.shard_mode == "auto", decoder});
  if (!decoder.explicit_recipe) quantization_.apply(*model);
  return model;
}

void Job::note_quantization(const LanguageModel& model, const DecoderOptions& decoder) const {
  if (!model.rank().is_first() || !quantization_.quantizes()) return;
  // A pass on the shape-only device finds what the products really run in, whichever way the recipe reaches them.
  Rank rank = Rank::dry_run({});
  const auto twin = create(rank, decoder);
  initialize(*twin, 0);
  const TokenBatch token{.rows = 1, .length = 1, .inputs = {0}, .targets = {0}};
  twin->training_loss(token, token);
  std::vector<ProductReport> report = quantization_report(*twin);
  const std::vector<ProductReport> loaded = quantization_report(model);
  for (std::size_t i = 0; i < report.size(); ++i) report[i].stored_as_codes = loaded[i].stored_as_codes;
  const std::string text = to_string(report);
  note(std::string_view(text).substr(0, text.size() - 1));
}

void Job::explain_weights(const Rank& rank) const {
  if (!rank.is_first()) return;
  if (!has_weights()) {
    note(fmt::format("{} {}, so they are random (seed {})", options_.model,
                     folder_ ? "has no weights" : "is a preset and has no weights", options_.seed) +
         (!folder_ && preset_hub_id(options_.model) ? "; --pretrained downloads the published ones" : ""));
  } else if (!hub_ && *folder_ != options_.model) {
    note(fmt::format("{} has no exported model, so the weights are those of {}", options_.model, folder_->string()));
  }
}

void Job::fill(const LanguageModel& model) const {
  explain_weights(model.rank());
  if (!has_weights()) return initialize_as_stored(model, config_, options_.seed);
  const bool speaks = model.rank().is_first();
  std::vector<NamedParameter> stored, fresh;
  const bool has_predictors = stores_predictors();
  for (const NamedParameter& entry : ParameterList(model)) {
    constexpr std::string_view prefix = "model.layers.";
    const bool predicts = entry.path.starts_with(prefix) && std::stoll(entry.path.substr(prefix.size())) >= layers_;
    (predicts && !has_predictors ? fresh : stored).push_back(entry);
  }
  initialize(fresh, options_.seed);
  if (speaks && !fresh.empty())
    note(fmt::format("{} has no prediction modules, so they start at random", options_.model));
  const std::vector<std::string> unused =
      checkpoint_ ? checkpoint_->load(model_group, stored) : load_weights(stored, *folder_, config_);
  if (speaks && !unused.empty()) {
    note(fmt::format("passing over {} tensors of {} that are not used, such as {}", unused.size(), options_.model,
                     unused[0]));
  }
}

std::unique_ptr<LanguageModel> Job::load(Rank& rank) const {
  auto model = create(rank);
  fill(*model);
  note_quantization(*model);
  const ParameterList histories = amax_histories(*model);
  const auto is_stored = [&](const NamedParameter& entry) {
    return checkpoint_->contains(optimizer_group, entry.path);
  };
  if (histories.size() == 0) return model;
  if (checkpoint_ && std::ranges::all_of(histories, is_stored)) {
    checkpoint_->load(optimizer_group, histories);
  } else if (rank.is_first()) {
    note("the delayed scales are 1, since only the checkpoints of a run under this recipe have their history");
  }
  return model;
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
  const char* chat_template = "chat_template.jinja";
  if (!has_tokenizer(out) && !(companions_ && detail::entry_exists(*companions_ / chat_template)))
    detail::remove_entry(out / chat_template);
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

void Job::report(Rank& rank, Record& result, const std::string& summary) const {
  if (!rank.is_first()) return;
  if (!options_.json) return print(summary);
  const Record bytes = bytes_by_axis(rank.communicator().traffic());
  print(result.integer("ranks", mesh_.size()).object("collective_bytes", bytes).line());
}

}  // namespace tessera::cli
