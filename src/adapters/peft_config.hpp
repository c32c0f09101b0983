#pragma once
// PEFT's `adapter_config.json`.

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "nn/path_pattern.hpp"
#include "parameter/adapter.hpp"

namespace tessera::detail {

/// What the file says beyond its targets. Those may be shortened or expanded, so the tensors' names decide.
class PeftConfig {
 public:
  /// Throws `InputError` for a setting that changes the maths and is not implemented.
  explicit PeftConfig(const std::filesystem::path& file);

  /// The base's folder or hub id, with any revision. It may be empty.
  const std::string& base_model() const { return base_model_; }
  /// For the module that PEFT knows by `name`, or perhaps by its weight's.
  AdapterSpec spec_of(const std::string& name, bool may_be_parameter = false) const;
  /// Whether it says that the weights are stored as `[in, out]`.
  bool fan_in_fan_out() const { return fan_in_fan_out_; }
  /// Whether a PEFT wrote it that took stacked experts for `[in, out]`, as those up to 0.19.0 did.
  bool swaps_stacked_factors() const { return swaps_stacked_factors_; }

 private:
  std::string base_model_;
  AdapterSpec usual_;
  std::vector<std::pair<PathPattern, double>> ranks_, alphas_;
  bool fan_in_fan_out_ = false, swaps_stacked_factors_ = false;
};

/// What a written adapter has.
struct PeftTargets {
  std::vector<std::string> modules, parameters;
  /// Each adapted module, with a regular expression for its name as `module`.
  std::vector<AdapterSpec> specs;
  bool allows_rank_stabilized = true;
  bool fan_in_fan_out = false;
  bool excludes_vision = false;  ///< The targets would also match in the base's vision tower.
};

std::string peft_config_text(const PeftTargets& targets, const std::string& base_model);

}  // namespace tessera::detail
