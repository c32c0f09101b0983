#include "adapters/peft_config.hpp"

#include <algorithm>
#include <array>
#include <sstream>

#include "formats/json.hpp"
#include "runtime/refuse.hpp"
#include "tessera/hub/hub.hpp"

namespace tessera::detail {
namespace {

constexpr std::array<int, 3> first_upright_peft{0, 19, 1};
constexpr std::size_t most_peft_patterns = 4096;

bool is_set(const Json& value) {
  return value.kind == Json::Kind::boolean ? value.text == "true" : !value.text.empty() || !value.items.empty();
}

/// PEFT's variants are switched on by a `use_` flag or a `_config`, so those that come later are caught too.
bool changes_the_maths(const Json& setting) {
  constexpr std::array<std::string_view, 3> harmless{"use_rslora", "eva_config", "runtime_config"};
  constexpr std::array<std::string_view, 5> others{"lora_bias", "modules_to_save", "layer_replication",
                                                   "trainable_token_indices", "alora_invocation_tokens"};
  constexpr std::array<std::string_view, 5> plain_starts{"true", "false", "gaussian", "eva", "orthogonal"};
  const std::string& key = setting.key;
  if (!is_set(setting) || std::ranges::count(harmless, key) > 0) return false;
  if (key == "bias") return setting.text != "none";
  if (key == "task_type") return setting.text != "CAUSAL_LM";
  if (key == "init_lora_weights") return std::ranges::count(plain_starts, setting.text) == 0;  // Others alter the base.
  return key.starts_with("use_") || key.ends_with("_config") || std::ranges::count(others, key) > 0;
}

double number_in(const Json& value, double usual, const std::string& origin) {
  if (!value) return usual;
  if (const std::optional<double> number = value.as_number()) return *number;
  refuse(origin, "\"{}\" is {}, not a number", value.key, value.excerpt());
}

bool flag_in(const Json& value, const std::string& origin) {
  if (value && value.kind != Json::Kind::boolean)
    refuse(origin, "\"{}\" is {}, not true or false", value.key, value.excerpt());
  return value.text == "true";
}

std::vector<std::pair<PathPattern, double>> patterns_in(const Json& table, const std::string& origin) {
  if ((table && table.kind != Json::Kind::object) || table.items.size() > most_peft_patterns)
    refuse(origin, "\"{}\" is {}, not an object of at most {} numbers", table.key, table.excerpt(), most_peft_patterns);
  std::vector<std::pair<PathPattern, double>> patterns;
  patterns.reserve(table.items.size());
  for (const Json& entry : table.items)
    patterns.emplace_back(PathPattern(origin + ": " + table.key, R"((.*\.)?()" + entry.key + ")"),
                          number_in(entry, 0, origin));
  return patterns;
}

std::array<int, 3> version_in(const std::string& text) {
  std::array<int, 3> parts{};
  std::istringstream stream(text);
  for (int& part : parts) (stream >> part).ignore();
  return parts;
}

}  // namespace

PeftConfig::PeftConfig(const std::filesystem::path& file) {
  const Json root = Json::read(file, max_setting_values);
  if (root["peft_type"].text != "LORA")
    refuse(file, "\"peft_type\" is {}, and only LORA adapters are implemented", root["peft_type"].excerpt());
  for (const Json& setting : root.items) {
    if (changes_the_maths(setting))
      refuse(file, "\"{}\" is {}, which changes what the adapter computes and is not implemented", setting.key,
             setting.excerpt());
  }
  base_model_ = root["base_model_name_or_path"].text;
  if (is_hub_id(base_model_) && is_set(root["revision"])) base_model_ += '@' + root["revision"].text;
  usual_ = {.rank = static_cast<std::int64_t>(std::clamp(number_in(root["r"], 8, file), -1e9, 1e9)),
            .alpha = number_in(root["lora_alpha"], 8, file),
            .rank_stabilized = flag_in(root["use_rslora"], file),
            .dropout = number_in(root["lora_dropout"], 0, file)};
  ranks_ = patterns_in(root["rank_pattern"], file);
  alphas_ = patterns_in(root["alpha_pattern"], file);
  fan_in_fan_out_ = flag_in(root["fan_in_fan_out"], file);
  swaps_stacked_factors_ = version_in(root["peft_version"].text) < first_upright_peft;
}

AdapterSpec PeftConfig::spec_of(const std::string& name, bool may_be_parameter) const {
  const auto first_match = [&](const std::vector<std::pair<PathPattern, double>>& patterns, double usual) {
    const auto found = std::ranges::find_if(patterns, [&](const auto& entry) {
      return entry.first.matches(name) || (may_be_parameter && entry.first.matches(name + ".weight"));
    });
    return found != patterns.end() ? found->second : usual;
  };
  AdapterSpec spec = usual_;
  spec.module = name;
  spec.rank = static_cast<std::int64_t>(std::clamp(first_match(ranks_, static_cast<double>(spec.rank)), -1e9, 1e9));
  spec.alpha = first_match(alphas_, spec.alpha);
  return spec;
}

std::string peft_config_text(const PeftTargets& targets, const std::string& base_model) {
  const bool is_stabilized =
      targets.allows_rank_stabilized && std::ranges::all_of(targets.specs, &AdapterSpec::rank_stabilized);
  const auto alpha_of = [&](const AdapterSpec& spec) {
    return spec.rank_stabilized == is_stabilized ? spec.alpha : spec.scale() * static_cast<double>(spec.rank);
  };
  const AdapterSpec& usual = targets.specs.front();
  Json ranks = Json::object(), alphas = Json::object();
  for (const AdapterSpec& spec : targets.specs) {
    if (spec.rank != usual.rank) ranks.add(spec.module, Json::integer(spec.rank));
    if (alpha_of(spec) != alpha_of(usual)) alphas.add(spec.module, Json::number(alpha_of(spec)));
  }
  const std::size_t at = is_hub_id(base_model) ? base_model.find('@') : std::string::npos;
  Json root = Json::object();
  root.add("peft_type", Json::string("LORA"));
  root.add("task_type", Json::string("CAUSAL_LM"));
  root.add("peft_version", Json::string("0.22.0"));  // The release whose layout of stacked experts this is.
  root.add("base_model_name_or_path", base_model.empty() ? Json() : Json::string(base_model.substr(0, at)));
  root.add("revision", at == std::string::npos ? Json() : Json::string(base_model.substr(at + 1)));
  root.add("r", Json::integer(usual.rank));
  root.add("lora_alpha", Json::number(alpha_of(usual)));
  root.add("lora_dropout", Json::number(targets.parameters.empty() ? usual.dropout : 0));  // PEFT refuses both at once.
  root.add("use_rslora", Json::boolean(is_stabilized));
  root.add("rank_pattern", std::move(ranks));
  root.add("alpha_pattern", std::move(alphas));
  root.add("target_modules", Json::strings(targets.modules));
  if (targets.excludes_vision) root.add("exclude_modules", Json::string(".*vision_tower.*"));
  if (!targets.parameters.empty()) root.add("target_parameters", Json::strings(targets.parameters));
  root.add("bias", Json::string("none"));
  root.add("fan_in_fan_out", Json::boolean(targets.fan_in_fan_out));
  root.add("inference_mode", Json::boolean(true));
  return root.dump(2) + '\n';
}

}  // namespace tessera::detail
