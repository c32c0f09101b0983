#include "train/source/model_place.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "formats/config_spelling.hpp"
#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "hub/variables.hpp"
#include "runtime/refuse.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/runtime/error.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::detail {
namespace {

HubOptions reporting_hub(const Reporter& reporter) {
  HubOptions options = HubOptions::from_environment();
  if (!is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS")) options.on_progress = reporter.on_progress;
  options.on_note = reporter.on_note;
  return options;
}

std::optional<HubModel> model_from_hub(const std::string& name, const ModelSettings& settings,
                                       const SourceOptions& options) {
  if (!*settings.pretrained || is_hub_id(name) || !find_preset(name, options.registry))
    return from_hub(name, options.reporter);
  const std::optional<std::string> id = preset_hub_id(name, options.registry);
  if (!id) throw InputError(fmt::format("--pretrained: no weights have been published for the preset {}", name));
  return HubModel(*id, reporting_hub(options.reporter));
}

std::filesystem::path newest_for(const char* option, const std::string& folder, const ModelSettings& settings,
                                 const SourceOptions& options) {
  const Reporter first = on_first_process(options.reporter, settings);
  return newest_model_in(folder, [&](const std::string& text) { first.note(fmt::format("{}: {}", option, text)); });
}

ModelPlace place_named(const std::string& name, const ModelSettings& settings, const SourceOptions& options) {
  if (const std::optional<HubModel> hub = model_from_hub(name, settings, options)) return {hub, hub->folder(), name};
  if (!is_folder(name)) return {.name = name};
  if (find_preset(name, options.registry)) {
    on_first_process(options.reporter, settings)
        .note(fmt::format("--model: {} is the folder here, not the preset of that name", name));
  }
  return {{}, newest_for("--model", name, settings, options), name};
}

ModelPlace base_of(const StoredAdapter& adapter, const ModelSettings& settings, const SourceOptions& options) {
  const std::string name = adapter.base();
  const std::string remedy = fmt::format("Give --model BASE --adapter {}", adapter.folder().string());
  if (name.empty() && !options.own_model) refuse(adapter.folder(), "is an adapter that names no base. {}", remedy);
  ModelPlace place = place_named(name, settings, options);
  if (!place.folder && !name.empty() && !find_preset(name, options.registry))
    refuse(adapter.folder(), "is an adapter for {}, which is not here. {}", name, remedy);
  if (place.folder && StoredAdapter::is_at(*place.folder))
    refuse(adapter.folder(), "is an adapter for {}, which is an adapter too. {}", name, remedy);
  place.adapter = adapter;
  place.is_adapters_base = true;
  return place;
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
  ModelPlace place = place_named(*settings.model, settings, options);
  const std::string& adapter = *settings.adapter;
  if (place.folder && StoredAdapter::is_at(*place.folder)) {
    // A resumed run puts its checkpoint in the place of the adapter that it started from.
    if (settings.adapter.given() && !adapter.empty())
      refuse("--adapter", "{} is an adapter already, and takes no second. Merge it first, with convert.", place.name);
    place = base_of(StoredAdapter(*place.folder), settings, options);
  } else if (place.folder && adapter.empty() && entry_exists(*place.folder / model_files::adapter_config)) {
    on_first_process(options.reporter, settings)
        .note(fmt::format("{0} has an adapter beside its weights. To apply that, give --adapter {0}", place.name));
  }
  if (!adapter.empty())
    place.adapter.emplace(is_folder(adapter) ? newest_for("--adapter", adapter, settings, options)
                                             : std::filesystem::path(adapter));
  return place;
}

std::vector<std::string> ModelPlace::overrides(const ModelSettings& settings) const {
  std::vector<std::string> all =
      adapter && adapter->record() ? adapter->record()->overrides : std::vector<std::string>();
  std::erase_if(all, [&](const std::string& own) { return std::ranges::count(*settings.overrides, own) > 0; });
  all.insert(all.end(), settings.overrides->begin(), settings.overrides->end());
  return all;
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
                  model, fmt::join(names, ", "), suggest_for_typo(model, names)));
}

}  // namespace tessera::detail
