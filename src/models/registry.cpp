#include "tessera/models/registry.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "formats/config_spelling.hpp"
#include "formats/json.hpp"
#include "models/shipped.hpp"
#include "runtime/letter_case.hpp"

namespace tessera {
namespace {

using Texts = std::vector<std::string>;

bool is_among(const Texts& texts, std::string_view text) { return std::ranges::find(texts, text) != texts.end(); }

ModelRegistry shipped_families() {
#define TESSERA_MAKE_FAMILY(name) families::name::family(),
  return ModelRegistry({TESSERA_SHIPPED_FAMILIES(TESSERA_MAKE_FAMILY)});
#undef TESSERA_MAKE_FAMILY
}

Texts names_of_presets(const ModelFamily& family) {
  Texts names;
  for (const Preset& preset : family.presets) {
    names.push_back(detail::lower_case(preset.name));
    for (const std::string& alias : preset.aliases) names.push_back(detail::lower_case(alias));
  }
  return names;
}

void require_unclaimed(const ModelFamily& family, const ModelFamily& other) {
  const auto check = [&](std::string_view kind, const Texts& wanted, const Texts& taken) {
    const auto clash = std::ranges::find_first_of(wanted, taken);
    if (clash == wanted.end()) return;
    throw InputError(fmt::format(
        "the family '{0}' has the {1} '{2}', which belongs to '{3}'. To replace that family, name yours '{3}' too.",
        family.name, kind, *clash, other.name));
  };
  check("model_type", family.model_types, other.model_types);
  check("preset", names_of_presets(family), names_of_presets(other));
}

void add_family(std::vector<ModelFamily>& families, ModelFamily family) {
  if (family.name.empty() || family.model_types.empty() || !family.describe || !family.build) {
    throw InputError(
        fmt::format("the family '{}' needs all of `name`, `model_types`, `describe` and `build`", family.name));
  }
  for (const ModelFamily& other : families) {
    if (other.name != family.name) require_unclaimed(family, other);
  }
  const auto namesake = std::ranges::find(families, family.name, &ModelFamily::name);
  if (namesake != families.end()) {
    *namesake = std::move(family);
  } else {
    families.push_back(std::move(family));
  }
}

void trim_list(ModelConfig& config, const std::string& key, std::int64_t length) {
  detail::Json kept = detail::Json::array();
  for (const std::string& item : config.get<Texts>(key)) {
    if (std::ssize(kept.items) < length) kept.items.push_back(detail::Json::string(item));
  }
  config.set(key, kept.dump());
}

/// transformers 5 keeps the scaling among the `rope_parameters`, where it would outlast a null `rope_scaling`.
void drop_newer_rope_scaling(ModelConfig& config) {
  const std::string section = config.text_key("rope_parameters"), prefix = section + '.';
  if (!config.contains(prefix + "rope_type") && !config.contains(prefix + "type")) return;
  for (const std::string& key : config.keys(section)) {
    if (key != "rope_theta" && key != "partial_rotary_factor" && !key.starts_with("mrope_")) config.erase(prefix + key);
  }
  config.set(prefix + "rope_type", R"("default")");
}

}  // namespace

bool ModelDescription::is_prediction_parameter(std::string_view path) const {
  return std::ranges::any_of(prediction_modules, [path](const std::string& start) { return path.starts_with(start); });
}

ModelRegistry::ModelRegistry() {
  static const ModelRegistry shipped = shipped_families();
  families_ = shipped.families_;
}

ModelRegistry::ModelRegistry(std::vector<ModelFamily> families) {
  auto checked = std::make_shared<std::vector<ModelFamily>>();
  for (ModelFamily& each : families) add_family(*checked, std::move(each));
  families_ = std::move(checked);
}

ModelRegistry& ModelRegistry::add(ModelFamily family) {
  auto changed = std::make_shared<std::vector<ModelFamily>>(*families_);
  add_family(*changed, std::move(family));
  families_ = std::move(changed);
  return *this;
}

ModelFamily ModelRegistry::family(std::string_view name) const {
  Texts names;
  for (const ModelFamily& each : families()) {
    if (each.name == name) return each;
    names.push_back(each.name);
  }
  throw InputError(fmt::format("there is no family '{}' among {}{}", name, fmt::join(names, ", "),
                               detail::suggest_for_typo(name, names)));
}

const ModelFamily* ModelRegistry::find_family_of(const ModelConfig& config) const {
  const auto type = config.get<std::string>("model_type", "");
  for (const ModelFamily& each : families()) {
    if (is_among(each.model_types, type)) return &each;
  }
  return nullptr;
}

const ModelFamily& ModelRegistry::family_of(const ModelConfig& config) const {
  if (const ModelFamily* found = find_family_of(config)) return *found;
  const std::string type = config.model_type();
  Texts known;
  for (const ModelFamily& each : families()) {
    for (const UnsupportedModel& model : each.unsupported) {
      if (type.starts_with(model.type_prefix)) config.refuse("model_type", model.reason);
    }
    known.insert(known.end(), each.model_types.begin(), each.model_types.end());
  }
  if (known.empty()) config.refuse("model_type", "the registry has no families");
  config.refuse("model_type",
                fmt::format("it must be one of {}{}", fmt::join(known, ", "), detail::suggest_for_typo(type, known)));
}

ModelDescription ModelRegistry::describe(const ModelConfig& config) const {
  const ModelFamily& own = family_of(config);
  ModelDescription description = own.describe(config);
  if (description.vocab_size < 1 || description.max_positions < 1) {
    throw InputError(fmt::format("the family '{}' must describe a model's `vocab_size` and `max_positions`", own.name));
  }
  return description;
}

bool ModelRegistry::same_model(const ModelConfig& first, const ModelConfig& second) const {
  const auto meaning = [this](ModelConfig config) {
    config.erase(config.text_key("initializer_range"));
    return describe(config).config;
  };
  return meaning(first) == meaning(second);
}

WeightTable ModelRegistry::weight_table(const ModelConfig& config) const {
  const ModelFamily* own = find_family_of(config);
  if (own == nullptr) return {};
  WeightTable table = own->weight_table ? own->weight_table(config) : WeightTable();
  table.layers_key = own->layers_key;
  return table;
}

Texts ModelRegistry::keys(const ModelConfig& config) const {
  Texts known;
  const ModelFamily* own = find_family_of(config);
  if (own == nullptr) {
    // An unknown type is not refused here, because a later setting may change model_type.
    for (const ModelFamily& each : families()) known.insert(known.end(), each.keys.begin(), each.keys.end());
    return known;
  }
  known = own->keys;
  if (!is_among(known, own->layers_key)) known.push_back(own->layers_key);
  if (own->wrapper_keys.empty() || !config.contains(ModelConfig::text_section)) return known;
  for (std::string& key : known) key = config.text_key(key);
  known.insert(known.end(), own->wrapper_keys.begin(), own->wrapper_keys.end());
  return known;
}

void ModelRegistry::apply_setting(ModelConfig& config, std::string_view key, std::string_view value) const {
  const ModelFamily* own = find_family_of(config);
  Texts known = keys(config);
  std::string path(key);
  if (const std::string inner = config.text_key(key);
      !is_among(known, key) && (is_among(known, inner) || config.contains(inner))) {
    path = inner;
    if (config.contains(key)) config.set(key, value);  // Some keys stand in both places.
  }
  if (own != nullptr) known.insert(known.end(), own->keys.begin(), own->keys.end());  // To suggest the short forms.
  config.check_key(path, known);

  if (own != nullptr && own->before_setting) own->before_setting(config, path);
  config.set(path, value);
  if (path == config.text_key("rope_scaling") && value == "null") drop_newer_rope_scaling(config);
  const std::string layer_types = config.text_key("layer_types");
  if (path == config.text_key(own != nullptr ? own->layers_key : "num_hidden_layers") && config.contains(layer_types))
    trim_list(config, layer_types, config.get<std::int64_t>(path));
  for (const std::string name : {"rope_theta", "partial_rotary_factor"}) {
    const std::string inner = config.text_key("rope_parameters." + name);
    if (path == config.text_key(name) && config.contains(inner)) config.set(inner, value);
  }
}

ModelConfig ModelRegistry::with_settings(ModelConfig config, const Texts& settings) const {
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) throw InputError("--set: '" + setting + "' is not of the form key=value");
    apply_setting(config, setting.substr(0, equals), setting.substr(equals + 1));
  }
  return config;
}

ModelConfig ModelRegistry::with_layers(ModelConfig config, std::int64_t layers) const {
  apply_setting(config, family_of(config).layers_key, std::to_string(layers));
  return config;
}

WeightTable weight_table(const ModelConfig& config) { return ModelRegistry().weight_table(config); }

}  // namespace tessera
