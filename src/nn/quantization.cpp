#include "tessera/nn/quantization.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "nn/path_pattern.hpp"
#include "nn/product_weights.hpp"
#include "parameter/parameter_state.hpp"
#include "quant/quantization_state.hpp"

namespace tessera {
namespace {

using detail::is_table;

/// A rule while it is applied.
class Matcher {
 public:
  Matcher(const QuantizationRule& rule, std::size_t index)
      : rule_(rule), origin_(fmt::format("quantization rule {}", index + 1)), pattern_(origin_, rule.module_path) {
    try {
      rule.recipe.check();
    } catch (const InputError& error) {
      detail::refuse(origin_, "{}", error.what());
    }
  }

  /// Returns whether the rule matches, and notes why that would be to no effect.
  bool offer(const NamedParameter& entry, bool taken) {
    if (!matches(entry.path) &&
        std::ranges::none_of(entry.aliases, [this](const auto& path) { return matches(path); })) {
      return false;
    }
    const Operation operation = entry.parameter.operation();
    if (!admits(operation)) {
      if (obstacle_.empty()) obstacle_ = "what it matches is the weight of another operation";
      return false;
    }
    if (taken) {
      obstacle_ = "earlier rules take all that it matches, so put it before them";
    } else if (rule_.recipe.covers(operation) || !rule_.recipe.quantizes()) {
      fired_ = true;
    } else {
      obstacle_ = is_table(entry.parameter) ? "embeddings and output heads are never quantized"
                                            : "its recipe leaves routers out, unless `routers` is set";
    }
    return true;
  }

  void require_effect(const std::string& example) const {
    if (fired_) return;
    if (!obstacle_.empty()) detail::refuse(origin_, "'{}' has no effect: {}", rule_.module_path, obstacle_);
    detail::refuse(origin_,
                   "'{}' matches nothing. It must match the whole path of a product's weight or of its module{}",
                   rule_.module_path, example.empty() ? "" : ", such as " + example);
  }

 private:
  bool matches(const std::string& path) const {
    const std::size_t dot = path.rfind('.');
    return pattern_.matches(path) || (dot != std::string::npos && pattern_.matches(path.substr(0, dot)));
  }

  bool admits(Operation operation) const {
    const auto lists = [this](Operation wanted) { return std::ranges::count(rule_.operations, wanted) > 0; };
    return rule_.operations.empty() || lists(operation) || (operation != Operation::gmm && lists(Operation::dot));
  }

  const QuantizationRule& rule_;
  std::string origin_;
  detail::PathPattern pattern_;
  std::string obstacle_;
  bool fired_ = false;
};

}  // namespace

int quantize(const ParameterList& parameters, const std::vector<QuantizationRule>& rules) {
  std::vector<Matcher> matchers;
  matchers.reserve(rules.size());
  for (const QuantizationRule& rule : rules) matchers.emplace_back(rule, matchers.size());

  std::vector<std::pair<AnyParameter, Recipe>> choices;
  std::string example;
  for (const NamedParameter& entry : parameters) {
    if (!detail::is_product_weight(entry.parameter)) continue;
    if (example.empty() && !is_table(entry.parameter)) example = entry.path;
    bool taken = false;
    for (std::size_t i = 0; i < rules.size(); ++i) {
      if (!matchers[i].offer(entry, taken) || std::exchange(taken, true)) continue;
      choices.emplace_back(entry.parameter,
                           rules[i].recipe.covers(entry.parameter.operation()) ? rules[i].recipe : Recipe());
    }
  }
  for (const Matcher& matcher : matchers) matcher.require_effect(example);
  for (const auto& [parameter, recipe] : choices) parameter.set_recipe(recipe);
  return static_cast<int>(std::ranges::count_if(
      parameters, [](const NamedParameter& entry) { return entry.parameter.recipe().quantizes(); }));
}

int quantize(const ParameterList& parameters, const Recipe& recipe) {
  return quantize(parameters, std::vector{QuantizationRule{.recipe = recipe}});
}

void keep_amax_histories(const ParameterList& parameters, const Recipe& recipe) {
  for (const NamedParameter& entry : parameters) {
    if (recipe.needs_history() && recipe.covers(entry.parameter.operation())) entry.parameter.keep_amax_history();
  }
}

ParameterList amax_histories(const ParameterList& parameters) {
  std::vector<NamedParameter> histories;
  for (const NamedParameter& entry : parameters) {
    if (const auto& history = entry.parameter.amax_history())
      histories.push_back({"amax_history." + entry.path, history->values()});
  }
  return histories;
}

std::function<void(std::int64_t, bool)> detail::start_finishing_quantization(const ParameterList& parameters) {
  std::vector<std::shared_ptr<AmaxHistory>> histories;
  for (const NamedParameter& entry : parameters) {
    if (const auto& history = entry.parameter.amax_history()) histories.push_back(history);
  }
  return [&rank = parameters.begin()->parameter.rank(), finish = AmaxHistory::start_finishing(histories)](
             std::int64_t updates, bool applied) {
    finish(applied);
    start_rounding_step(rank, updates);
  };
}

void finish_quantization_step(const ParameterList& parameters, std::int64_t updates, bool applied) {
  if (parameters.size() > 0) detail::start_finishing_quantization(parameters)(updates, applied);
}

}  // namespace tessera
