#include "cli/repeating_layers.hpp"

#include <algorithm>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace tessera::cli {
namespace {

using LayerKind = std::vector<std::tuple<std::string, Dims, bool, Recipe>>;

std::vector<LayerKind> kinds_of(const ParameterList& model, std::int64_t layers) {
  constexpr std::string_view prefix = "model.layers.";
  std::vector<LayerKind> kinds(layers);
  for (const auto& [path, parameter, aliases] : model) {
    if (!path.starts_with(prefix)) continue;
    const std::int64_t layer = std::stoll(path.substr(prefix.size()));
    if (layer >= layers) continue;  // A module for multi-token prediction.
    kinds[layer].emplace_back(path.substr(path.find('.', prefix.size())), sizes(parameter.shape()),
                              parameter.trainable(), parameter.recipe());
  }
  return kinds;
}

}  // namespace

std::optional<RepeatingLayers> find_repeating_layers(const ParameterList& model, std::int64_t layers) {
  const std::vector<LayerKind> kinds = kinds_of(model, layers);
  for (std::int64_t first = 1; first < layers; ++first) {
    for (std::int64_t period = 1; period <= first; ++period) {
      if ((layers - first) % period == 0 &&
          std::equal(kinds.begin() + first, kinds.end(), kinds.begin() + first - period))
        return RepeatingLayers{first, period, (layers - first) / period};
    }
  }
  return std::nullopt;
}

}  // namespace tessera::cli
