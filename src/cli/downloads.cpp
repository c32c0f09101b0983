#include "cli/downloads.hpp"

#include <fmt/format.h>

#include "cli/console.hpp"
#include "formats/file.hpp"
#include "hub/variables.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::cli {
namespace {

HubOptions talking_hub() {
  const auto bar = std::make_shared<MegabyteBar>();
  HubOptions options = HubOptions::from_environment();
  if (!detail::is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS")) {
    options.on_progress = [bar](const std::string& file, std::int64_t done, std::int64_t total) {
      bar->update(file, done, total);
    };
  }
  options.on_note = [bar](const std::string& text) {
    bar->close();
    note(text);
  };
  return options;
}

}  // namespace

std::optional<HubModel> from_hub(const std::string& name) {
  if (!is_hub_id(name) || detail::entry_exists(name)) return std::nullopt;
  return HubModel(name, talking_hub());
}

std::optional<HubModel> model_from_hub(const CommonOptions& options) {
  if (!options.pretrained || is_hub_id(options.model) || !find_preset(options.model)) return from_hub(options.model);
  const std::optional<std::string> id = preset_hub_id(options.model);
  if (!id)
    throw InputError(fmt::format("--pretrained: no weights have been published for the preset {}", options.model));
  return HubModel(*id, talking_hub());
}

}  // namespace tessera::cli
