#include "tessera/models/presets.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/letter_case.hpp"

namespace tessera {
namespace {

const Preset* preset_named(std::string_view name, const ModelRegistry& registry) {
  const auto matches = [wanted = detail::lower_case(name)](const std::string& own) {
    return detail::lower_case(own) == wanted;
  };
  for (const ModelFamily& family : registry.families()) {
    for (const Preset& preset : family.presets) {
      if (matches(preset.name) || std::ranges::any_of(preset.aliases, matches)) return &preset;
    }
  }
  return nullptr;
}

}  // namespace

std::optional<ModelConfig> find_preset(std::string_view name, const ModelRegistry& registry) {
  if (const Preset* preset = preset_named(name, registry))
    return ModelConfig::parse(preset->json, "preset " + preset->name);
  for (const ModelFamily& family : registry.families()) {
    for (const UnsupportedModel& model : family.unsupported) {
      if (detail::lower_case(name).starts_with(model.preset_prefix))
        throw InputError(fmt::format("preset {}: {}", name, model.reason));
    }
  }
  return std::nullopt;
}

std::optional<std::string> preset_hub_id(std::string_view name, const ModelRegistry& registry) {
  const Preset* preset = preset_named(name, registry);
  return preset != nullptr && !preset->hub_id.empty() ? std::optional(preset->hub_id) : std::nullopt;
}

std::vector<std::string> preset_names(const ModelRegistry& registry) {
  std::vector<std::string> names;
  for (const ModelFamily& family : registry.families()) {
    for (const Preset& preset : family.presets) names.push_back(preset.name);
  }
  return names;
}

}  // namespace tessera
