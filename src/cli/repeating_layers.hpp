#pragma once

#include <cstdint>
#include <optional>

#include "tessera/nn/module.hpp"

namespace tessera::cli {

/// A model is its `first` layers, and then `repeats` more copies of the last `period` of those.
struct RepeatingLayers {
  std::int64_t first = 0;
  std::int64_t period = 0;
  std::int64_t repeats = 0;
};

/// The shortest such description of the first `layers` under "model.layers". Layers are alike if their parameters have
/// the same names, shapes and recipes, and the same ones are frozen.
std::optional<RepeatingLayers> find_repeating_layers(const ParameterList& model, std::int64_t layers);

}  // namespace tessera::cli
