#pragma once
// From a `config.json` to a model of the family that it names.

#include <cstdint>
#include <filesystem>
#include <memory>

#include "tessera/io/weights.hpp"
#include "tessera/models/language_model.hpp"
#include "tessera/models/registry.hpp"

namespace tessera {

/// What weights training starts from. Settings that suit the one harm the other.
enum class Start : std::uint8_t {
  from_scratch,  ///< Random ones.
  from_trained,  ///< Those of an earlier training, which this one fine-tunes.
};

/// From scratch, `Balancing::from_scratch` for the model's routers. A trained model gets the balance loss that its
/// config names, if any, and its routers' biases stay as they are. `create_model` assumes the first, and `load_model`
/// the second.
Balancing default_balancing(const ModelConfig& config, Start start, const ModelRegistry& registry = {});

/// A model whose parameters have no values yet. Throws `InputError` for a config that its family cannot follow exactly,
/// and `LayoutError`, with the sizes that would fit, for a mesh that does not.
///
/// The parameters remember their family's `WeightTable`, so loading and saving them needs no registry.
std::unique_ptr<LanguageModel> create_model(Rank& rank, const ModelConfig& config, const ModelOptions& options = {},
                                            const ModelRegistry& registry = {});

/// The model of a Hugging Face folder, with its weights.
std::unique_ptr<LanguageModel> load_model(Rank& rank, const std::filesystem::path& folder,
                                          const ModelOptions& options = {}, const ModelRegistry& registry = {});

}  // namespace tessera
