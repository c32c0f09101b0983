#pragma once
// From the name of a model to its files.

#include <filesystem>
#include <optional>
#include <string>

#include "tessera/hub/hub.hpp"
#include "tessera/train/model_source.hpp"
#include "train/source/stored_adapter.hpp"

namespace tessera::detail {

/// The reporter itself in the first process, and a silent one in the others.
Reporter on_first_process(const Reporter& reporter, const ModelSettings& settings);

/// Fetches the config and the tokenizer of a hub id. Nothing if `name` is a path that exists, or no id.
std::optional<HubModel> from_hub(const std::string& name, const Reporter& reporter);

struct ModelPlace {
  std::optional<HubModel> hub;
  /// A run's is its newest checkpoint, if that is newer than its export. None for any other name, such as a preset's.
  std::optional<std::filesystem::path> folder;
  std::string name{};  ///< What those were found by: `--model`, or the base of the adapter that it names.
  std::optional<StoredAdapter> adapter{};
  bool is_adapters_base = false;

  /// Those that the adapter was trained under, and then the settings'.
  std::vector<std::string> overrides(const ModelSettings& settings) const;
  /// Where the tokenizer and the chat template are.
  std::optional<std::filesystem::path> text_folder() const {
    return adapter && adapter->has_own_text() ? adapter->folder() : folder;
  }
};

ModelPlace find_model(const ModelSettings& settings, const SourceOptions& options);

/// Throws with a suggestion if there is no such preset.
ModelConfig preset_named(const std::string& model, const SourceOptions& options);

}  // namespace tessera::detail
