#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tessera/nn/quantization.hpp"

namespace tessera::detail {

/// What `--quantization` says: a recipe's name, a file of rules, or the rules' JSON itself.
class QuantizationChoice {
 public:
  explicit QuantizationChoice(const std::string& option);

  /// The name, or the rules on one line, so that a checkpoint does not depend on the file.
  const std::string& setting() const { return setting_; }
  /// Empty unless the rules came from a file.
  const std::string& file() const { return file_; }
  /// Set if a recipe was named.
  const std::optional<Recipe>& recipe() const { return recipe_; }
  bool quantizes() const { return !recipe_ || recipe_->quantizes(); }

  /// Gives the model's weights their recipes. Throws for rules that leave all of them unquantized.
  void apply(const ParameterList& model) const;

 private:
  std::string setting_, file_;
  std::optional<Recipe> recipe_;
  std::vector<QuantizationRule> rules_;
};

}  // namespace tessera::detail
