#pragma once
// Chooses where a pipeline cuts a decoder.

#include <functional>
#include <memory>

#include "tessera/models/family.hpp"

namespace tessera::detail {

/// The layers in each chunk for which the chunks' costs are most even. `costs` has the embedding's, each layer's and
/// the head's. Only the first and the last chunk may go without a layer. Throws `LayoutError` if there are too few.
std::vector<std::int64_t> balanced_cuts(const std::vector<double>& costs, std::int64_t chunks);

/// `options`, with cuts by the planner's kernel times if the mesh needs cuts and there are none. It times a twin from
/// `build`, on a device without values.
ModelOptions with_pipeline_cuts(Rank& rank, ModelOptions options, std::int64_t max_positions,
                                const std::function<std::unique_ptr<LanguageModel>(Rank&, const ModelOptions&)>& build);

}  // namespace tessera::detail
