#pragma once

#include <optional>
#include <string>

#include "cli/options.hpp"
#include "tessera/hub/hub.hpp"

namespace tessera::cli {

/// The config and the tokenizer of a hub id, fetched with a progress bar. Nothing if `name` is a path that exists, or
/// no id.
std::optional<HubModel> from_hub(const std::string& name);

/// The same for `--model`, which with `--pretrained` may be a preset.
std::optional<HubModel> model_from_hub(const CommonOptions& options);

}  // namespace tessera::cli
