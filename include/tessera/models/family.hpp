#pragma once
// All that the library knows of one family of models, as one value. docs/models.md shows how to add a family.

#include <any>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tessera/formats/weight_table.hpp"
#include "tessera/io/model_config.hpp"
#include "tessera/layout/logical_rules.hpp"
#include "tessera/models/decoder_options.hpp"
#include "tessera/models/language_model.hpp"
#include "tessera/runtime/error.hpp"
#include "tessera/text/media_marks.hpp"

namespace tessera {

/// A family's own config struct, whatever its type.
class FamilyConfig {
 public:
  /// Holds a copy. `Config` needs an `operator==`, which decides whether a run may resume under another config.
  template <class Config>
  explicit FamilyConfig(Config config) : value_(std::move(config)), equal_(&equal_as<Config>) {}

  /// The struct, or null if it has another type.
  template <class Config>
  const Config* find() const {
    return std::any_cast<Config>(&value_);
  }
  /// The struct. Throws `InputError` if it has another type.
  template <class Config>
  const Config& get() const {
    if (const Config* config = find<Config>()) return *config;
    throw InputError("this family's `describe` gives another type of config than the one that was asked for");
  }

  /// Whether both hold equal structs of one type.
  friend bool operator==(const FamilyConfig& a, const FamilyConfig& b) { return a.equal_(a, b); }

 private:
  template <class Config>
  static bool equal_as(const FamilyConfig& a, const FamilyConfig& b) {
    return b.find<Config>() != nullptr && a.get<Config>() == b.get<Config>();
  }

  std::any value_;
  bool (*equal_)(const FamilyConfig&, const FamilyConfig&);
};

/// What a `config.json` means: the family's own struct, and the facts that code outside the family needs.
struct ModelDescription {
  FamilyConfig config;                 ///< What the model is built from.
  std::int64_t vocab_size = 0;         ///< Token ids lie below it.
  std::int64_t layers = 0;             ///< Not counting prediction modules.
  std::int64_t max_positions = 0;      ///< The context length that the model is meant for.
  std::optional<MediaMarks> media{};   ///< In a multimodal release, the ids that text must not use as media.
  Balancing balancing_from_scratch{};  ///< The default for routers that start at random.
  Balancing balancing_from_trained{};  ///< The default for trained routers.
  /// How the paths of each multi-token prediction module start, such as "model.layers.61.".
  std::vector<std::string> prediction_modules{};
  /// A parameter that files hold exactly if they hold prediction modules. Empty in a family that never has any.
  std::string prediction_marker{};
  /// The layers' sliding windows, as in `DenseConfig`. They tell a plan that layers of one shape differ in cost.
  std::vector<std::optional<std::int64_t>> windows{};

  /// Whether the parameter at `path` belongs to a prediction module.
  bool is_prediction_parameter(std::string_view path) const;
};

/// The choices about a model that its config does not make.
struct ModelOptions {
  DType compute = DType::float32;  ///< float32 or bfloat16.
  bool auto_mode = false;          ///< Uses `AutoRules`. The numbers are the same.
  DecoderOptions decoder{};        ///< Recomputation, recipes and the experts' schedule.
};

/// Makes a model whose parameters have no values yet. `create_model` has checked `ModelOptions::compute`.
using ModelBuilder = std::function<std::unique_ptr<LanguageModel>(Rank&, const ModelDescription&, const ModelOptions&)>;

/// Builds `Model<T, Rules>(rank, config, decoder_options)`, in either compute type and in auto mode too.
template <template <class, class> class Model, class Config, class Rules = DefaultRules>
ModelBuilder model_builder() {
  return [](Rank& rank, const ModelDescription& description,
            const ModelOptions& options) -> std::unique_ptr<LanguageModel> {
    const Config& config = description.config.get<Config>();
    const bool narrow = options.compute == DType::bfloat16;
    if (options.auto_mode) {
      if (narrow) return std::make_unique<Model<bfloat16, AutoRules<Rules>>>(rank, config, options.decoder);
      return std::make_unique<Model<float, AutoRules<Rules>>>(rank, config, options.decoder);
    }
    if (narrow) return std::make_unique<Model<bfloat16, Rules>>(rank, config, options.decoder);
    return std::make_unique<Model<float, Rules>>(rank, config, options.decoder);
  };
}

/// A named size of a family. Names are matched in any case.
struct Preset {
  std::string name;                    ///< Such as "qwen3-0.6b".
  std::string json;                    ///< Its `config.json`.
  std::string hub_id{};                ///< Where its weights are published, if they are.
  std::vector<std::string> aliases{};  ///< Other names, which `preset_names` does not list.
};

/// A model whose name is so close to a family's that the refusal has to say what sets it apart.
struct UnsupportedModel {
  std::string type_prefix;    ///< How its `model_type` starts.
  std::string preset_prefix;  ///< How the names of its sizes start, in lower case.
  std::string reason;         ///< The text of the refusal.
};

/// One family of models, for a `ModelRegistry`. The first four members are required.
struct ModelFamily {
  std::string name;                      ///< Its key in the registry.
  std::vector<std::string> model_types;  ///< The values of `model_type` that it reads.
  /// Reads a config. It throws `InputError` for any value that the model cannot follow exactly.
  std::function<ModelDescription(const ModelConfig&)> describe;
  ModelBuilder build;  ///< Usually from `model_builder`.

  /// The keys that `--set` may add to a config. Those that a config already has can always be set.
  std::vector<std::string> keys{};
  /// If the family has multimodal releases: the keys beside `text_config`, which then holds `keys`.
  std::vector<std::string> wrapper_keys{};
  std::string layers_key = "num_hidden_layers";  ///< The key with the number of layers.
  /// Is called before `--set` changes the key at `path`, to keep other keys in step with it.
  std::function<void(ModelConfig& config, std::string_view path)> before_setting{};
  /// How its files differ from its parameters. Without it, each parameter is a tensor of the same name.
  std::function<WeightTable(const ModelConfig&)> weight_table{};
  std::vector<Preset> presets{};                ///< Its named sizes.
  std::vector<UnsupportedModel> unsupported{};  ///< Relatives that it does not cover.
};

}  // namespace tessera
