#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "adapters/peft_config.hpp"
#include "adapters/sites.hpp"

namespace tessera::detail {

/// What PEFT puts before the name of every tensor.
inline constexpr std::string_view peft_prefix = "base_model.model.";
/// What PEFT adds to a module's name for each later adapter on another of its bare parameters.
inline constexpr std::string_view peft_wrapper = ".base_layer";

/// An open PEFT folder. All ranks may use it at once.
class PeftReader {
 public:
  /// Throws `InputError` for a setting or a kind of tensor that is not implemented.
  explicit PeftReader(const std::filesystem::path& folder);

  const PeftConfig& config() const { return config_; }
  /// The adapters in the model's order. Throws unless every tensor has its place there, with the right shape.
  std::vector<AdapterSpec> specs(const AdapterSites& sites) const;
  /// Gives values to the factors that were attached for `specs`.
  void load(const AdapterSites& sites) const;

 private:
  /// The names of a module's two tensors.
  struct Pair {
    std::string a, b;
  };
  /// A pair in its place.
  struct Placed {
    const Pair* pair;
    std::optional<std::int64_t> expert{};  ///< Unset if the pair is for the whole site.
    bool is_swapped = false;               ///< It is the transpose of the update.
  };
  struct SiteTensors {
    AdapterSpec spec;
    std::vector<Placed> pairs{};
  };
  /// A is [experts, rank, in], and B [experts, out, rank].
  struct Factors {
    std::vector<float> a, b;
  };

  std::map<const AdapterSite*, SiteTensors> locate(const AdapterSites& sites) const;
  const AdapterSite* stacked_site(const AdapterSites& sites, const std::string& module) const;
  bool fits(const Pair& pair, std::int64_t in, std::int64_t out) const;
  bool swaps(const std::map<const AdapterSite*, SiteTensors>& located) const;
  void require_shapes(const AdapterSite& site, const AdapterSpec& spec, const Placed& placed) const;
  std::vector<float> values_of(const std::string& name, Device& device) const;
  Factors factors_of(const AdapterSite& site, const SiteTensors& tensors, Device& device) const;

  std::filesystem::path file_;
  PeftConfig config_;
  TensorCatalog catalog_;
  std::map<std::string, Pair> pairs_;  ///< By module.
};

}  // namespace tessera::detail
