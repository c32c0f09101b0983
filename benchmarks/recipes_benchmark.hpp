#pragma once

#include <string>
#include <vector>

namespace tessera::bench {

struct RecipeTime {
  std::string recipe;
  double seconds = 0;  ///< Of a training step: the median.
  double ratio = 0;    ///< To the unquantized step of the same round: the median.
};

/// Times float32 training steps of 4 x 512 tokens under each named recipe. `model` is a preset or a config's folder.
///
/// The recipes take turns step by step, since a shared machine's speed drifts by more than they differ.
std::vector<RecipeTime> measure_recipes(const std::string& model, int rounds);

}  // namespace tessera::bench
