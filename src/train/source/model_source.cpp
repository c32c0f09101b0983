#include "tessera/train/model_source.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "formats/companion_files.hpp"
#include "models/stage_cuts.hpp"
#include "nn/adapted.hpp"
#include "parameter/parameter_state.hpp"
#include "tessera/runtime/launch.hpp"
#include "tessera/train/lora.hpp"
#include "train/source/adapter_base.hpp"

namespace tessera {
namespace {

ModelSettings settings_naming(const std::string& name) {
  ModelSettings settings;
  settings.model = name;
  return settings;
}

std::unique_ptr<LanguageModel> build(const detail::SourceState& source, Rank& rank, const ModelOptions& options) {
  const std::optional<OwnModel>& own = source.options.own_model;
  auto model = own ? own->create(rank, options) : create_model(rank, source.config, options, source.options.registry);
  if (!model) throw InputError("own_model: `create` returned no model");
  if (source.place.adapter) source.place.adapter->attach(*model);
  return model;
}

/// Weights that are loaded as bfloat16 stay so until they are trained, and a plan of frozen ones must count that.
void narrow_as_loaded(const detail::SourceState& source, const ParameterList& model) {
  const ModelConfig config = source.config.text_settings();
  const bool has_files = source.place.hub || (source.has_weights() && !source.checkpoint);
  if (!has_files || config.get<std::string>("dtype", config.get<std::string>("torch_dtype", "")) != "bfloat16") return;
  for (const NamedParameter& entry : model) {
    detail::ParameterState& state = entry.parameter.state();
    if (state.is_here() && !state.codes() && state.options.kind != ParameterKind::state)
      state.set_master(detail::cast(state.master(), DType::bfloat16));
  }
}

}  // namespace

ModelSource::ModelSource(ModelSettings settings, SourceOptions options)
    : state_(std::make_shared<detail::SourceState>(std::move(settings), std::move(options))) {
  Rank rank = Rank::dry_run(state_->mesh);
  build(*state_, rank, {.decoder = {.pipeline = {.last_stage_only = true}}});  // Its cuts are not known yet.
  // Only now, when the model is known to run.
  if (state_->place.hub && state_->options.fetch_weights) state_->place.hub->fetch_weights();
  if (state_->options.fetch_weights) detail::check_base(*state_);
}

ModelSource::ModelSource(const std::string& name, SourceOptions options)
    : ModelSource(settings_naming(name), std::move(options)) {}

const ModelSettings& ModelSource::settings() const { return state_->settings; }
const ModelConfig& ModelSource::config() const { return state_->config; }
const std::optional<std::filesystem::path>& ModelSource::folder() const { return state_->place.folder; }
std::int64_t ModelSource::vocabulary() const { return state_->description.vocab_size; }
std::int64_t ModelSource::max_positions() const { return state_->description.max_positions; }
std::optional<std::int64_t> ModelSource::trained_row_length() const { return state_->facts.row_length; }
bool ModelSource::has_adapter() const { return state_->place.adapter.has_value(); }
bool ModelSource::has_weights() const { return state_->has_weights(); }
Tokenizer ModelSource::tokenizer() const { return state_->text->tokenizer(); }
std::optional<ChatFormat> ModelSource::chat_format() const { return state_->text->chat_format(); }

Start ModelSource::start() const {
  return state_->place.hub || (has_weights() && !state_->facts.untrained) ? Start::from_trained : Start::from_scratch;
}

void ModelSource::require_apart(const std::string& option, const std::string& output,
                                const std::vector<std::string>& data) const {
  namespace fs = std::filesystem;
  std::error_code ignored;
  std::vector<fs::path> inputs{state_->quantization.file(), settings().run_file, *settings().tokenizer,
                               *settings().chat_template};
  for (const std::string& source : data) std::ranges::copy(DataSource::parse(source).files, std::back_inserter(inputs));
  const auto& adapter = state_->place.adapter;
  for (const auto& within : {folder(), adapter ? std::optional(adapter->folder()) : std::nullopt}) {
    const bool is_checkpoint = within && Checkpoint::is_at(*within);
    for (const auto& entry : within ? fs::directory_iterator(*within, ignored) : fs::directory_iterator()) {
      if (is_checkpoint || detail::is_model_file(entry.path().filename())) inputs.push_back(entry);
    }
  }
  for (const fs::path& input : inputs) {
    if (fs::equivalent(input, output, ignored))
      throw InputError(fmt::format("{} would overwrite the input {}", option, input.string()));
  }
}

void ModelSource::launch(const std::function<void(Rank&)>& program) const {
  tessera::launch(state_->mesh,
                  {.threads = static_cast<int>(*settings().threads),
                   .deadline = Deadline(*settings().deadline),
                   .device = settings().device_kind(),
                   .unordered_sums = *settings().unordered_sums},
                  program);
}

std::unique_ptr<LanguageModel> ModelSource::create(Rank& rank, DecoderOptions decoder) const {
  decoder.gather_tokens |= *settings().dispatch == "gather";
  decoder.fp8_dispatch |= *settings().dispatch == "all-to-all-fp8";
  const auto with_recipes = [this](Rank& on, const ModelOptions& options) {
    auto model = build(*state_, on, options);
    state_->quantization.apply(*model);
    return model;
  };
  const ModelOptions options{detail::dtype_named(*settings().dtype), *settings().shard_mode == "auto", decoder};
  return with_recipes(rank, detail::with_pipeline_cuts(rank, options, max_positions(), with_recipes));
}

void detail::fill_base(const ModelSource& source, const LanguageModel& model) {
  const SourceState& state = SourceState::of(source);
  const Rank& rank = model.rank();
  const ParameterList base = without_factors(model);
  const std::uint64_t seed = state.weights_seed();
  if (!model.rank().device().holds_values()) {
    initialize_as_stored(base, state.config, seed);
    return narrow_as_loaded(state, base);
  }
  state.require_fetched();
  state.explain_weights(rank);
  if (!state.has_weights()) return initialize_as_stored(base, state.config, seed);

  std::vector<NamedParameter> stored, fresh;
  const bool has_predictors = state.stores_predictors();
  for (const NamedParameter& entry : base)
    (state.description.is_prediction_parameter(entry.path) && !has_predictors ? fresh : stored).push_back(entry);
  initialize(fresh, seed);
  if (!fresh.empty())
    state.note(rank, fmt::format("{} has no prediction modules, so they start at random", state.place.name));
  const std::vector<std::string> unused = state.checkpoint
                                              ? state.checkpoint->load(model_group, stored)
                                              : load_weights(stored, state.place.folder.value(), state.config);
  if (unused.empty()) return;
  state.note(rank, fmt::format("passing over {} tensors of {} that are not used, such as {}", unused.size(),
                               state.place.name, unused[0]));
}

void ModelSource::fill(const LanguageModel& model) const {
  const detail::SourceState& source = *state_;
  detail::fill_base(*this, model);
  if (!model.rank().device().holds_values()) return initialize(adapter_parameters(model), 0);
  if (source.place.adapter) source.place.adapter->load(model);
  if ((!has_weights() && !source.place.adapter) || amax_histories(model).size() == 0) return;
  if (!detail::restore_delayed_ranges(model, source.delayed_ranges(model)))
    source.note(model.rank(), "the delayed scales start at 1, since the model was not trained under this recipe");
}

std::unique_ptr<LanguageModel> ModelSource::load(Rank& rank) const {
  auto model = create(rank);
  fill(*model);
  if (rank.device().holds_values()) detail::note_quantization(*this, *model);
  return model;
}

void detail::note_quantization(const ModelSource& source, const LanguageModel& model, const DecoderOptions& decoder) {
  const SourceState& state = SourceState::of(source);
  if (!model.rank().is_first() || !state.quantization.quantizes() || !state.options.reporter.on_note) return;
  // A pass on the shape-only device finds what the products really run in.
  Rank rank = Rank::dry_run({});
  const auto twin = source.create(rank, decoder);
  initialize(*twin, 0);
  const TokenBatch token{.rows = 1, .length = 1, .inputs = {0}, .targets = {0}};
  twin->training_loss(token, token);
  std::vector<ProductReport> report = quantization_report(*twin);
  const std::vector<ProductReport> loaded = quantization_report(model);
  for (std::size_t i = 0; i < report.size(); ++i) report[i].stored_as_codes = loaded[i].stored_as_codes;
  const std::string text = to_string(report);
  state.options.reporter.note(text.substr(0, text.size() - 1));
}

}  // namespace tessera
