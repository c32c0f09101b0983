#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tessera/models/family.hpp"
#include "tessera/nn/module.hpp"

namespace tessera::detail {

/// A model is its `first` layers, and then `repeats` more copies of the last `period` of those.
struct RepeatingLayers {
  std::int64_t first = 0;
  std::int64_t period = 0;
  std::int64_t repeats = 0;
};

/// What decides the cost of each part of a model: its parameters' names, shapes and recipes, which are frozen, and
/// a layer's sliding window.
class ModelOutline {
 public:
  /// Further entries under "model.layers", as for multi-token prediction, do not count as layers.
  ModelOutline(const ParameterList& model, const ModelDescription& description);

  /// The one with the fewest `first`.
  std::optional<RepeatingLayers> repeating_layers() const;
  /// Whether it is `deeper` without that one's last layers.
  bool shortens(const ModelOutline& deeper) const;

 private:
  using Part = std::vector<std::tuple<std::string, Dims, bool, Recipe>>;

  std::vector<std::pair<Part, std::optional<std::int64_t>>> layers_;
  Part rest_;
};

}  // namespace tessera::detail
