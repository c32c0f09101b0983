#include "tessera/formats/quantization_rules.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "formats/json.hpp"
#include "nn/path_pattern.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera {
namespace {

using detail::Json;

constexpr std::size_t max_rules = 1024;

template <class T>
using Spellings = std::initializer_list<std::pair<const char*, T>>;

/// One rule's object. It notes which keys were asked for, so that any other can be refused.
class RuleReader {
 public:
  RuleReader(const Json& object, std::string origin) : object_(object), origin_(std::move(origin)) {
    if (object.kind != Json::Kind::object) detail::refuse(origin_, "is {}, not an object", object.excerpt());
  }

  QuantizationRule read() {
    QuantizationRule rule;
    if (const Json* path = given("module_path")) {
      rule.module_path = text_of(*path);
      const detail::PathPattern checked(origin_ + ": 'module_path'", rule.module_path);
    }
    if (const Json* names = given("op_names")) rule.operations = operations_of(*names);
    if (const Json* name = given("recipe")) explained(*name, [&] { rule.recipe = Recipe::named(text_of(*name)); });
    const Recipe named = rule.recipe;
    change(rule.recipe);
    if (rule.recipe != named) rule.recipe.name = named.quantizes() ? named.name + " (changed)" : "custom";

    for (const Json& member : object_.items) {
      if (std::ranges::count(known_, member.key) > 0) continue;
      detail::refuse(origin_, "there is no key '{}'{}", member.key, did_you_mean(member.key, known_));
    }
    try {
      rule.recipe.check();
    } catch (const InputError& error) {
      detail::refuse(origin_, "{}", error.what());
    }
    return rule;
  }

 private:
  void change(Recipe& recipe) {
    if (const Json* tile = given("tile_size")) {
      recipe.tile = tile->as_integer().value_or(0);
      if (recipe.tile < 2) refuse(*tile, "it must be a whole number of 2 or more");
      // As in Qwix, a tile size alone tiles the forward product.
      for (Quantizer* operand : {&recipe.activations, &recipe.weights}) {
        if (operand->granularity == Granularity::channel) operand->granularity = Granularity::tile;
      }
    }
    change("act", recipe.activations);
    change("weight", recipe.weights);
    change("bwd", recipe.gradients);
    if (const Json* residuals = given("residuals")) {
      recipe.residuals = one_of<Residuals>(
          *residuals,
          {{"codes", Residuals::codes}, {"requantized", Residuals::requantized}, {"original", Residuals::original}});
    }
    if (const Json* flag = given("bwd_stochastic_rounding"))
      recipe.stochastic_rounding = flag->text == "uniform" || flag_of(*flag);
    if (const Json* flag = given("disable_gradient_clipping")) recipe.gradient_mask = !flag_of(*flag);
    if (const Json* flag = given("routers")) recipe.routers = flag_of(*flag);

    for (const char* key : {"tile_size", "residuals", "routers", "disable_gradient_clipping"}) {
      const Json* value = given(key);
      if (value != nullptr && !recipe.quantizes())
        refuse(*value, "the rule has no `recipe` or type of codes, and so is an exclusion");
    }
  }

  void change(const std::string& prefix, Quantizer& quantizer) {
    if (const Json* type = given(prefix + "_qtype")) {
      quantizer.type = one_of<DType>(*type, {{"e4m3", DType::e4m3},
                                             {"float8_e4m3fn", DType::e4m3},
                                             {"e5m2", DType::e5m2},
                                             {"float8_e5m2", DType::e5m2},
                                             {"int8", DType::int8},
                                             {"none", DType::float32}});
      if (!quantizer.quantizes()) quantizer = {};
    } else if (object_.find(prefix + "_qtype") != nullptr) {
      quantizer = {};  // Qwix's way to say "none".
    }
    if (const Json* method = given(prefix + "_calibration_method")) {
      explained(*method, [&] { quantizer.calibration = Calibration::parse(text_of(*method)); });
    }
    if (const Json* granularity = given(prefix + "_granularity")) {
      quantizer.granularity = one_of<Granularity>(*granularity, {{"tensor", Granularity::tensor},
                                                                 {"channel", Granularity::channel},
                                                                 {"tile", Granularity::tile},
                                                                 {"block", Granularity::block}});
      if (!quantizer.quantizes()) refuse(*granularity, prefix + "_qtype is not set");
      if (quantizer.calibration.is_static() && quantizer.granularity != Granularity::tensor)
        refuse(*granularity, "a fixed or delayed calibration has one scale for the tensor");
    }
  }

  std::vector<Operation> operations_of(const Json& names) const {
    if (names.kind != Json::Kind::array) refuse(names, "it must be a list");
    std::vector<Operation> operations;
    for (Json name : names.items) {
      name.key = names.key;
      operations.push_back(one_of<Operation>(name, {{"dot", Operation::dot},
                                                    {"dot_general", Operation::dot},
                                                    {"einsum", Operation::dot},
                                                    {"router", Operation::router},
                                                    {"gmm", Operation::gmm},
                                                    {"ragged_dot", Operation::gmm}}));
    }
    return operations;
  }

  /// The key's value, or null if that is absent or null.
  const Json* given(const std::string& key) {
    known_.push_back(key);
    const Json* value = object_.find(key);
    return value != nullptr && value->kind != Json::Kind::null ? value : nullptr;
  }

  [[noreturn]] void refuse(const Json& value, const std::string& reason) const {
    detail::refuse(origin_, "'{}' is {}, but {}", value.key, value.excerpt(), reason);
  }

  /// Calls `read`, and starts any error's message with the rule's place in the file.
  template <class Read>
  void explained(const Json& value, const Read& read) const {
    if (text_of(value).size() > 256) refuse(value, "the limit is 256 bytes");
    try {
      read();
    } catch (const InputError& error) {
      detail::refuse(origin_, "'{}': {}", value.key, error.what());
    }
  }

  const std::string& text_of(const Json& value) const {
    if (value.kind != Json::Kind::string) refuse(value, "it must be a string");
    return value.text;
  }

  bool flag_of(const Json& value) const {
    if (value.kind != Json::Kind::boolean) refuse(value, "it must be true or false");
    return value.text == "true";
  }

  template <class T>
  T one_of(const Json& value, Spellings<T> spellings) const {
    std::vector<std::string> names;
    for (const auto& [name, meaning] : spellings) {
      if (text_of(value) == name) return meaning;
      names.emplace_back(name);
    }
    refuse(value, fmt::format("it must be one of {}{}", fmt::join(names, ", "), did_you_mean(value.text, names)));
  }

  const Json& object_;
  std::string origin_;
  std::vector<std::string> known_;
};

std::vector<QuantizationRule> rules_in(const Json& document, const std::string& origin) {
  const Json* wrapped = document.items.size() == 1 ? document.find("rules") : nullptr;
  const Json& list = wrapped != nullptr ? *wrapped : document;
  if (list.kind != Json::Kind::array || list.items.empty()) {
    detail::refuse(
        origin, R"(must be a list of one or more rules, such as [{{"module_path": ".*mlp.*", "recipe": "fp8_full"}}])");
  }
  if (list.items.size() > max_rules)
    detail::refuse(origin, "has {} rules, and the limit is {}", list.items.size(), max_rules);
  std::vector<QuantizationRule> rules;
  rules.reserve(list.items.size());
  for (const Json& object : list.items)
    rules.push_back(RuleReader(object, fmt::format("{}: rule {}", origin, rules.size() + 1)).read());
  return rules;
}

}  // namespace

std::vector<QuantizationRule> parse_quantization_rules(std::string_view json, const std::string& origin) {
  return rules_in(Json::parse(json, origin, detail::max_setting_values), origin);
}

}  // namespace tessera
