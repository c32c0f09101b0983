#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "cli/options.hpp"
#include "cli/quantization_choice.hpp"
#include "cli/record.hpp"
#include "cli/text_choice.hpp"
#include "formats/json.hpp"
#include "formats/output/export_record.hpp"
#include "tessera/data/token_data.hpp"
#include "tessera/hub/hub.hpp"
#include "tessera/models/create_model.hpp"
#include "tessera/train/checkpoint.hpp"
#include "train/run/delayed_ranges.hpp"

namespace tessera::cli {

/// The group of a checkpoint that has the weights.
inline constexpr const char* model_group = "model";
/// The group that has the moments and the state of delayed scaling.
inline constexpr const char* optimizer_group = "optimizer";

/// The folder that `--model` names, or its newest checkpoint if that is newer than its exported model.
std::optional<std::filesystem::path> folder_named(const CommonOptions& options);
/// Throws with a suggestion if there is no such preset.
ModelConfig preset_named(const std::string& model);

/// As `--dtype` or `--weights` spells it.
DType dtype_named(const std::string& name);

/// For each standard axis, the bytes of all traffic that involves it.
Record bytes_by_axis(const std::vector<Traffic>& traffic);

/// What the common options name: a model, a mesh and how to run. It is checked before any rank starts.
class Job {
 public:
  /// Whether a hub model's weights are to be downloaded.
  enum class Weights : std::uint8_t { used, unused };

  explicit Job(const CommonOptions& options, Weights weights = Weights::used);

  /// The same with the `--dtype`, `--quantization` and `--dispatch` of `other`.
  Job with_precision(const CommonOptions& other) const;
  /// The same with only the first `layers`, for a plan.
  Job with_layers(std::int64_t layers) const;

  const CommonOptions& options() const { return options_; }
  const ModelConfig& config() const { return config_; }
  std::int64_t vocabulary() const { return vocabulary_; }
  std::int64_t layers() const { return layers_; }
  std::int64_t max_positions() const { return max_positions_; }
  /// How a multimodal model's input would mark images and videos.
  const std::optional<MediaMarks>& media() const { return media_; }
  /// The ids that end a generated text.
  std::vector<std::int32_t> stop_ids() const;
  /// Whether `--set` names those.
  bool sets_stop_ids() const;
  /// The folder of its config and weights. None for a preset.
  const std::optional<std::filesystem::path>& folder() const { return folder_; }
  /// Set if that folder is one.
  const std::optional<Checkpoint>& checkpoint() const { return checkpoint_; }
  const detail::ModelFacts& facts() const { return facts_; }
  bool has_weights() const;
  /// Whether its weights are trained.
  Start start() const;
  /// Whether a parameter belongs to a module for multi-token prediction.
  bool is_predictor(const std::string& path) const;
  /// Whether the weights include modules for multi-token prediction.
  bool stores_predictors() const;
  /// Whether the weights have every parameter of `model`.
  bool stores_all(const LanguageModel& model) const;
  const TextChoice& text() const { return text_; }
  /// The model's `generation_config.json`, or null.
  detail::Json generation_settings() const;

  /// Flat data gets rows of `default_length`, or the model's context if that is less, unless the user chose.
  TokenData open_data(const DataChoice& choice, std::int64_t default_length) const;

  /// Throws if the file that `option` is to write is among `data`, or a file of the model.
  void require_apart(const std::string& option, const std::string& output, const std::vector<std::string>& data) const;

  /// Runs `program` on each rank.
  void launch(const std::function<void(Rank&)>& program) const;
  /// The model, with its recipe but no values.
  std::unique_ptr<LanguageModel> create(Rank& rank, DecoderOptions decoder = {}) const;
  /// On the first rank, lists what each product of `model` runs in, if anything is quantized.
  void note_quantization(const LanguageModel& model, const DecoderOptions& decoder = {}) const;
  /// Loads its weights and any delayed scales, or makes random ones and says so.
  void fill(const LanguageModel& model) const;
  /// The model with its weights, to be run and not trained. It notes the quantization.
  std::unique_ptr<LanguageModel> load(Rank& rank) const;
  /// Says where the weights come from, unless that is just what `--model` names.
  void explain_weights(const Rank& rank) const;
  /// The ranges of delayed scaling that came with the weights. Every rank must call it.
  detail::DelayedRanges delayed_ranges(const LanguageModel& model) const;

  /// On the first rank, prints `result` with the ranks and their traffic if JSON was asked for, or else `summary`.
  void report(Rank& rank, Record& result, const std::string& summary) const;

 private:
  CommonOptions options_;
  Mesh mesh_;
  QuantizationChoice quantization_;
  std::optional<HubModel> hub_;
  std::optional<std::filesystem::path> folder_;
  std::optional<Checkpoint> checkpoint_;
  detail::ModelFacts facts_;
  ModelConfig config_;
  TextChoice text_;
  std::int64_t vocabulary_ = 0;
  std::int64_t layers_ = 0;
  std::int64_t max_positions_ = 0;
  std::optional<MediaMarks> media_;
};

}  // namespace tessera::cli
