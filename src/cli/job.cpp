#include "cli/job.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/console.hpp"
#include "cli/data_choice.hpp"
#include "cli/downloads.hpp"
#include "comm/traffic.hpp"
#include "formats/companion_files.hpp"
#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "formats/weights/tensor_map.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/runtime/launch.hpp"
#include "tessera/runtime/suggest.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::cli {
namespace {

std::optional<Checkpoint> checkpoint_at(const std::optional<std::filesystem::path>& folder) {
  return folder && Checkpoint::is_at(*folder) ? std::optional(Checkpoint(*folder)) : std::nullopt;
}

}  // namespace

std::optional<std::filesystem::path> folder_named(const CommonOptions& options) {
  if (!detail::is_folder(options.model)) return std::nullopt;
  return detail::newest_model_in(options.model, [&](const std::string& text) {
    if (options.place().index == 0) note("--model: " + text);
  });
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

DType dtype_named(const std::string& name) {
  if (name == "fp8") return DType::e4m3;
  return name == "bfloat16" ? DType::bfloat16 : name == "float16" ? DType::float16 : DType::float32;
}

Record bytes_by_axis(const std::vector<Traffic>& traffic) {
  Record record;
  for (const Name& axis : Mesh::standard_axes) record.integer(to_string(axis), detail::total_bytes(traffic, axis));
  return record;
}

Job::Job(const CommonOptions& options, Weights weights)
    : options_(options),
      mesh_(Mesh::parse(options.mesh)),
      quantization_(options.quantization),
      hub_(model_from_hub(options)),
      folder_(hub_ ? hub_->folder() : folder_named(options)),
      checkpoint_(checkpoint_at(folder_)),
      facts_(folder_ ? detail::facts_of(*folder_) : detail::ModelFacts()),
      config_(ModelRegistry().with_settings(folder_ ? ModelConfig::read(*folder_) : preset_named(options.model),
                                            options.settings)),
      text_(options, folder_, hub_.has_value()) {
  const ModelDescription sizes = ModelRegistry().describe(config_);
  media_ = sizes.media;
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

Job Job::with_layers(std::int64_t layers) const {
  Job job = *this;
  job.layers_ = layers;
  job.config_ = ModelRegistry().with_layers(config_, layers);
  return job;
}

bool Job::sets_stop_ids() const {
  return std::ranges::any_of(
      options_.settings, [](const std::string& setting) { return setting.find("eos_token_id=") != std::string::npos; });
}

std::vector<std::int32_t> Job::stop_ids() const {
  return !folder_ || sets_stop_ids() ? config_.end_of_sequence_ids() : read_stop_ids(*folder_, config_);
}

bool Job::stores_predictors() const {
  const std::string name = ModelRegistry().describe(config_).prediction_marker;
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

Start Job::start() const {
  return hub_ || (has_weights() && !facts_.untrained) ? Start::from_trained : Start::from_scratch;
}

bool Job::is_predictor(const std::string& path) const {
  constexpr std::string_view prefix = "model.layers.";
  return path.starts_with(prefix) && std::stoll(path.substr(prefix.size())) >= layers_;
}

detail::Json Job::generation_settings() const {
  const std::filesystem::path file = folder_.value_or("") / detail::model_files::generation_config;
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
  options.text = with_file_choice(text_.text_options(), choice.reading);
  TokenData data = TokenData::open_all(sources_named(choice.sources, options_.place()), options);
  if (options_.place().index == 0) note_left_out(data);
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
    if (checkpoint_ || detail::is_model_file(entry.path().filename())) inputs.push_back(entry);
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
  auto model = create_model(rank, config_, {dtype_named(options_.dtype), options_.shard_mode == "auto", decoder});
  quantization_.apply(*model);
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
    note(fmt::format("{} has no export of its newest step, so the weights are those of {}", options_.model,
                     folder_->string()));
  }
}

void Job::fill(const LanguageModel& model) const {
  explain_weights(model.rank());
  if (!has_weights()) return initialize_as_stored(model, config_, options_.seed);
  const bool speaks = model.rank().is_first();
  std::vector<NamedParameter> stored, fresh;
  const bool has_predictors = stores_predictors();
  for (const NamedParameter& entry : ParameterList(model)) {
    (is_predictor(entry.path) && !has_predictors ? fresh : stored).push_back(entry);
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
  if (amax_histories(model).size() > 0 && !detail::restore_delayed_ranges(model, delayed_ranges(model)) && speaks)
    note("the delayed scales start at 1, since the model was not trained under this recipe");
}

detail::DelayedRanges Job::delayed_ranges(const LanguageModel& model) const {
  return checkpoint_ ? detail::delayed_ranges_in(*checkpoint_, optimizer_group, model) : facts_.delayed_ranges;
}

std::unique_ptr<LanguageModel> Job::load(Rank& rank) const {
  auto model = create(rank);
  fill(*model);
  note_quantization(*model);
  return model;
}

void Job::report(Rank& rank, Record& result, const std::string& summary) const {
  if (!rank.is_first()) return;
  if (!options_.json) return print(summary);
  const Record bytes = bytes_by_axis(rank.communicator().traffic());
  print(result.integer("ranks", mesh_.size()).object("collective_bytes", bytes).line());
}

}  // namespace tessera::cli
