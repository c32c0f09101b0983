#pragma once
// A model by name, as `--model` takes it. docs/training.md has examples.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tessera/data/preference_data.hpp"
#include "tessera/data/token_data.hpp"
#include "tessera/generate/generate.hpp"
#include "tessera/generate/prompt_list.hpp"
#include "tessera/models/create_model.hpp"
#include "tessera/train/reporter.hpp"
#include "tessera/train/settings.hpp"

namespace tessera {
namespace detail {
struct SourceState;
}

/// A model that your code builds, and that no `config.json` describes.
struct OwnModel {
  /// Builds it on a rank, without values. Its parameters' paths are their names in files.
  std::function<std::unique_ptr<LanguageModel>(Rank&, const ModelOptions&)> create;
  std::int64_t vocabulary = 0;        ///< Every id of the data must lie below it.
  std::int64_t max_positions = 4096;  ///< Rows are no longer than this by default.
};

/// What a `ModelSource` takes besides its settings.
struct SourceOptions {
  /// The families and presets that names and configs may stand for. By default the shipped ones.
  ModelRegistry registry{};
  /// Takes the place of the family that the config names. The name of the model may then be empty, for random weights.
  std::optional<OwnModel> own_model{};
  /// Gets the notes and the progress.
  Reporter reporter{};
  /// Whether a hub model's weights are downloaded. A plan needs none.
  bool fetch_weights = true;
};

/// The layout of the files that `ModelSource::convert` writes.
struct ConvertOptions {
  std::optional<std::int64_t> fp8_block{};  ///< As in `SaveOptions`.
  std::optional<bool> stack_experts{};      ///< As in `SaveOptions`.
  bool stack_layers = false;                ///< As in `SaveOptions`.
  bool merge_adapter = true;                ///< If not, only the source's adapter is written, as a PEFT folder.
  std::optional<bool> multimodal_names{};   ///< For that, as in `AdapterSaveOptions`.
};

/// What `ModelSource::convert` wrote.
struct Conversion {
  std::int64_t weights = 0;  ///< The number of the model's weights.
  SaveSummary summary{};     ///< As the first rank knows it.
};

/// The config, the tokenizer and the weights that a hub id, a folder, a checkpoint, a run or a preset stands for.
///
/// Open it once, before any rank starts. Copies share it, and all ranks may use it at once.
class ModelSource {
 public:
  /// Throws `InputError` or `LayoutError` if the model cannot run with these settings, before any weights are fetched.
  explicit ModelSource(ModelSettings settings, SourceOptions options = {});
  /// The same with default settings.
  explicit ModelSource(const std::string& name, SourceOptions options = {});

  /// The settings, with the device's default `dtype`, and with quantization rules in place of their file's name.
  const ModelSettings& settings() const;
  /// The config, with the overrides.
  const ModelConfig& config() const;
  /// The folder of the config and the weights. A run's is its newest model. A preset has none.
  const std::optional<std::filesystem::path>& folder() const;
  /// The number of token ids.
  std::int64_t vocabulary() const;
  /// The longest row that the model is meant for.
  std::int64_t max_positions() const;
  /// The length of the rows that tessera trained it on, if it did.
  std::optional<std::int64_t> trained_row_length() const;
  /// Whether there are weights to load. Otherwise they are random.
  bool has_weights() const;
  /// Whether it has an adapter, by `adapter` or because `model` names one. `folder()` is then its base's.
  bool has_adapter() const;
  /// Whether the weights have been trained.
  Start start() const;

  /// The tokenizer that the settings name, or else the model's. Bytes, if there is none and those can be what the
  /// model reads. It is read at its first use, so a model whose tokenizer is not implemented still runs on ids.
  Tokenizer tokenizer() const;
  /// Likewise the chat template, if there is one.
  std::optional<ChatFormat> chat_format() const;
  /// The ids of a user's message under the chat template, or else of a text to continue.
  std::vector<std::int32_t> encode_prompt(const std::string& text, const std::optional<std::string>& system = {}) const;
  /// Throws `InputError` unless the model can continue these ids.
  void check_prompt(const std::vector<std::int32_t>& ids) const;
  /// Reads, encodes and checks a JSON Lines file, in which each row has `prompt`, `messages` or `ids`. `system` is for
  /// the chats that have no system message. Throws an `InputError` with the line of the first bad row.
  PromptList read_prompts(const std::filesystem::path& file, const std::optional<std::string>& system = {}) const;
  /// The sampling that the model's `generation_config.json` advises, or else a temperature of 0.8, with the seed and
  /// the ids that end a text.
  GenerateOptions generate_options() const;

  /// Reads data with the model's tokenizer. Flat data gets rows of `default_length`, or of `max_positions()` if that is
  /// less, unless the settings have a length. `shared_folder` is as in `DataOptions`.
  TokenData open_data(const DataSettings& data, std::int64_t default_length = 256,
                      const std::filesystem::path& shared_folder = {}) const;
  /// Reads pairs of a chosen and a rejected answer likewise.
  PreferenceData open_preferences(const DataSettings& data, const std::filesystem::path& shared_folder = {}) const;
  /// Throws `InputError` if `output`, which the message calls `option`, is one of the model's or the data's files.
  void require_apart(const std::string& option, const std::string& output, const std::vector<std::string>& data) const;

  /// Runs `program` on each rank of the settings' mesh and device.
  void launch(const std::function<void(Rank&)>& program) const;
  /// The model, with its precision, quantization and adapter but without values.
  std::unique_ptr<LanguageModel> create(Rank& rank, DecoderOptions decoder = {}) const;
  /// Loads the weights and any delayed scales, or makes random ones and reports that. In a plan it reads no file.
  void fill(const LanguageModel& model) const;
  /// `create` and `fill`, with a report of what is quantized.
  std::unique_ptr<LanguageModel> load(Rank& rank) const;

  /// Exports `model` as a Hugging Face folder: its weights under the source's names, the source's tensors that it does
  /// not use, the config, the tokenizer and the chat template. The folder changes in one step. Every rank must call it.
  SaveSummary save(const LanguageModel& model, const ExportSettings& output) const;
  /// The same in float32, to a folder that holds no model yet.
  SaveSummary save(const LanguageModel& model, const std::filesystem::path& folder) const;
  /// Exports the adapter of `model` as a PEFT folder that names this base, with the tokenizer and the chat template.
  /// `save` would merge it instead. Every rank must call it.
  void save_adapter(const LanguageModel& model, const ExportSettings& output, const ConvertOptions& layout = {}) const;
  /// Exports the source's own weights, with its adapter merged. They pass through memory a tensor at a time. Every rank
  /// must call it.
  Conversion convert(Rank& rank, const ExportSettings& output, const ConvertOptions& options = {}) const;

 private:
  friend struct detail::SourceState;
  explicit ModelSource(std::shared_ptr<const detail::SourceState> state) : state_(std::move(state)) {}

  std::shared_ptr<const detail::SourceState> state_;
};

/// Throws `InputError` for a place where no model may be written, such as a checkpoint or the hub's cache. Call it to
/// find that out before a download.
void require_model_destination(const std::string& out);

}  // namespace tessera
