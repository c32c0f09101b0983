#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/models/family.hpp"

namespace tessera {

/// The families that a program knows. It is a value that is cheap to copy, and adding to one changes no other.
class ModelRegistry {
 public:
  /// The shipped families.
  ModelRegistry();
  /// Only these families.
  explicit ModelRegistry(std::vector<ModelFamily> families);

  /// Adds a family, or replaces the one with the same name. Throws `InputError` if a required member is missing, or if
  /// another family has one of its model types or presets.
  ModelRegistry& add(ModelFamily family);

  /// All of them, in the order in which they were added.
  const std::vector<ModelFamily>& families() const { return *families_; }
  /// A copy of the family with this name, to change and add again. An unknown name is an `InputError`.
  ModelFamily family(std::string_view name) const;
  /// The family that reads the config's `model_type`. An unknown type is an `InputError` that lists the known ones.
  const ModelFamily& family_of(const ModelConfig& config) const;
  /// The same, or null for an unknown or absent type.
  const ModelFamily* find_family_of(const ModelConfig& config) const;

  /// Reads a config. Throws `InputError` if its family cannot follow it exactly.
  ModelDescription describe(const ModelConfig& config) const;
  /// Whether two configs describe one model. Spellings, unknown keys and the init std may differ.
  bool same_model(const ModelConfig& first, const ModelConfig& second) const;
  /// The table of the config's family, or the default one for an unknown type.
  WeightTable weight_table(const ModelConfig& config) const;

  /// Every key that the config's family reads or knowingly ignores.
  std::vector<std::string> keys(const ModelConfig& config) const;
  /// Changes one setting, as `--set` does. An unknown key is an `InputError` with a suggestion.
  ///
  /// A key of the language model reaches into `text_config` by itself, and a rotary one into `rope_parameters` too.
  /// Fewer layers cut `layer_types` short.
  void apply_setting(ModelConfig& config, std::string_view key, std::string_view value) const;
  /// The config after each of the `key=value` settings.
  ModelConfig with_settings(ModelConfig config, const std::vector<std::string>& settings) const;
  /// The config with another number of layers, whichever key its family has for that.
  ModelConfig with_layers(ModelConfig config, std::int64_t layers) const;

 private:
  std::shared_ptr<const std::vector<ModelFamily>> families_;
};

}  // namespace tessera
