#include "train/source/model_place.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "formats/file.hpp"
#include "hub/variables.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/runtime/error.hpp"
#include "tessera/runtime/suggest.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::detail {
namespace {

HubOptions reporting_hub(const Reporter& reporter) {
  HubOptions options = HubOptions::from_environment();
  if (!is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS")) options.on_progress = reporter.on_progress;
  options.on_note = reporter.on_note;
  return options;
}

std::optional<HubModel> model_from_hub(const ModelSettings& settings, const SourceOptions& options) {
  const std::string& name = *settings.model;
  if (!*settings.pretrained || is_hub_id(name) || !find_preset(name, options.registry))
    return from_hub(name, options.reporter);
  const std::optional<std::string> id = preset_hub_id(name, options.registry);
  if (!id) throw InputError(fmt::format("--pretrained: no weights have been published for the preset {}", name));
  return HubModel(*id, reporting_hub(options.reporter));
}

}  // namespace

Reporter on_first_process(const Reporter& reporter, const ModelSettings& settings) {
  return settings.place().index == 0 ? reporter : Reporter();
}

std::optional<HubModel> from_hub(const std::string& name, const Reporter& reporter) {
  if (!is_hub_id(name) || entry_exists(name)) return std::nullopt;
  return HubModel(name, reporting_hub(reporter));
}

ModelPlace find_model(const ModelSettings& settings, const SourceOptions& options) {
  if (const std::optional<HubModel> hub = model_from_hub(settings, options)) return {hub, hub->folder()};
  if (!is_folder(*settings.model)) return {};
  const Reporter first = on_first_process(options.reporter, settings);
  return {{}, newest_model_in(*settings.model, [&](const std::string& text) { first.note("--model: " + text); })};
}

ModelConfig preset_named(const std::string& model, const SourceOptions& options) {
  if (std::optional<ModelConfig> preset = find_preset(model, options.registry)) return *std::move(preset);
  std::error_code ignored;
  if (std::filesystem::exists(model, ignored)) {
    throw InputError(fmt::format("--model: '{}' is a file. Name the folder that holds config.json.", model));
  }
  const std::vector<std::string> names = preset_names(options.registry);
  throw InputError(
      fmt::format("--model: '{}' is not a folder, a hub id such as Qwen/Qwen3-0.6B, or one of the presets ({}){}",
                  model, fmt::join(names, ", "), did_you_mean(model, names)));
}

}  // namespace tessera::detail
