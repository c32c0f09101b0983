#include "plan/model_outline.hpp"

#include <algorithm>
#include <string_view>

namespace tessera::detail {

ModelOutline::ModelOutline(const ParameterList& model, const ModelDescription& description)
    : layers_(description.layers) {
  const std::int64_t layers = description.layers;
  const auto& windows = description.windows;
  for (std::size_t i = 0; i < layers_.size() && !windows.empty(); ++i) layers_[i].second = windows[i % windows.size()];
  constexpr std::string_view prefix = "model.layers.";
  for (const auto& [path, parameter, aliases] : model) {
    const bool numbered = path.starts_with(prefix);
    const std::int64_t layer = numbered ? std::stoll(path.substr(prefix.size())) : layers;
    Part& part = layer < layers ? layers_[layer].first : rest_;
    part.emplace_back(numbered ? path.substr(path.find('.', prefix.size())) : path, sizes(parameter.shape()),
                      parameter.trainable(), parameter.recipe());
  }
}

std::optional<RepeatingLayers> ModelOutline::repeating_layers() const {
  constexpr std::int64_t fewest_layers = 4;  // With fewer, not all the gathers and sums that can be are in flight.
  const std::int64_t layers = std::ssize(layers_);
  for (std::int64_t first = fewest_layers; first < layers; ++first) {
    for (std::int64_t period = 1; period <= first; ++period) {
      const auto later = layers_.begin() + first - (period == 1 ? 1 : 0);  // Two of the kind that repeats, likewise.
      if ((layers - first) % period == 0 && std::equal(later, layers_.end(), later - period))
        return RepeatingLayers{first, period, (layers - first) / period};
    }
  }
  return std::nullopt;
}

bool ModelOutline::shortens(const ModelOutline& deeper) const {
  return rest_ == deeper.rest_ && std::ranges::mismatch(layers_, deeper.layers_).in1 == layers_.end();
}

}  // namespace tessera::detail
