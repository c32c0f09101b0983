#pragma once

#include "tessera/io/weights.hpp"

namespace tessera::detail {

/// Runs some work on every rank, and makes all throw if one does.
using Together = std::function<void(Rank&, const std::function<void()>&)>;

/// `save_model` in which no weight travels between ranks, and each file has a rank of its own to write it. So all ranks
/// must see the folder. `fill` gives values to whole twins of the parameters, on the host, and must not communicate.
SaveSummary save_model_in_shares(const ParameterList& parameters, const ModelConfig& config,
                                 const std::filesystem::path& folder, const SaveOptions& options,
                                 const FillParameters& fill, const Together& together);

}  // namespace tessera::detail
