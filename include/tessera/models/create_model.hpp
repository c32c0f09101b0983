#pragma once
// From a `config.json` to a model of the family that it names.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "tessera/io/weights.hpp"
#include "tessera/models/any_config.hpp"
#include "tessera/models/decoder_options.hpp"
#include "tessera/models/language_model.hpp"

namespace tessera {

/// What weights training starts from. Settings that suit the one harm the other.
enum class Start : std::uint8_t {
  from_scratch,  ///< Random ones.
  from_trained,  ///< Those of an earlier training, which this one fine-tunes.
};

/// From scratch, `Balancing::from_scratch` for the model's routers. A trained model gets the balance loss that its
/// config names, if any, and its routers' biases stay as they are. `create_model` assumes the first, and `load_model`
/// the second.
Balancing default_balancing(const ModelConfig& config, Start start);

/// The choices about a model that its config does not make.
struct ModelOptions {
  DType compute = DType::float32;  ///< float32 or bfloat16.
  bool auto_mode = false;          ///< Uses `AutoRules`. The numbers are the same.
  DecoderOptions decoder{};        ///< Recomputation, recipes and the experts' schedule.
};

/// A model whose parameters have no values yet. Throws `InputError` for a config that tessera cannot follow exactly,
/// and `LayoutError`, with the sizes that would fit, for a mesh that does not.
std::unique_ptr<LanguageModel> create_model(Rank& rank, const ModelConfig& config, const ModelOptions& options = {});

/// The model of a Hugging Face folder, with its weights.
std::unique_ptr<LanguageModel> load_model(Rank& rank, const std::filesystem::path& folder,
                                          const ModelOptions& options = {});

}  // namespace tessera
