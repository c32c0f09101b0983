#include "train/source/quantization_choice.hpp"

#include <algorithm>
#include <filesystem>

#include "formats/json.hpp"
#include "runtime/refuse.hpp"
#include "tessera/formats/quantization_rules.hpp"

namespace tessera::detail {

QuantizationChoice::QuantizationChoice(const std::string& option) : setting_(option) {
  std::error_code ignored;
  const bool is_name = std::ranges::count(Recipe::names(), option) > 0;
  const bool exists = !is_name && std::filesystem::exists(option, ignored);
  if (!exists && (option.starts_with('[') || option.starts_with('{'))) {
    setting_ = Json::parse(option, "--quantization").dump();
    rules_ = parse_quantization_rules(setting_, "--quantization");
  } else if (exists || option.find_first_of("./") != std::string::npos) {
    file_ = option;
    setting_ = Json::read(file_).dump();
    rules_ = parse_quantization_rules(setting_, file_);
  } else {
    recipe_ = Recipe::named(option);
    rules_ = {{.recipe = *recipe_}};
  }
}

void QuantizationChoice::apply(const ParameterList& model) const {
  if (!quantizes()) return;
  try {
    if (quantize(model, rules_) == 0)
      throw InputError("the rules quantize nothing. Give one a `recipe`, or a `weight_qtype`.");
  } catch (const InputError& error) {
    refuse(file_.empty() ? "--quantization" : file_, "{}", error.what());
  }
}

}  // namespace tessera::detail
