#pragma once
// The places of a model that can take an adapter, as PEFT sees them.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "formats/weights/tensor_map.hpp"
#include "parameter/adapter.hpp"

namespace tessera::detail {

/// One module of transformers'. Its parameters share an A, and their rows of B make up its B.
struct AdapterSite {
  enum class Kind : std::uint8_t {
    linear,
    router,
    stacked,     ///< All that a stacked tensor of experts holds, as in `mlp.experts.gate_up_proj`.
    projection,  ///< One of several parts of that, as in `mlp.experts.gate_proj`.
  };

  std::string name;
  Kind kind = Kind::linear;
  std::vector<std::size_t> parameters{};
  std::vector<RowRun> runs{};  ///< The rows of its matrices, one expert after another.
  std::int64_t experts = 1, out = 0, in = 0;
  bool is_transposed = false;  ///< Files hold the weight as `[in, out]`.

  bool has_experts() const { return kind == Kind::stacked || kind == Kind::projection; }
};

class AdapterSites {
 public:
  explicit AdapterSites(const ParameterList& model);

  /// In the model's order.
  const std::vector<AdapterSite>& all() const { return sites_; }
  const NamedParameter& parameter(std::size_t index) const { return parameters_[index]; }
  /// That parameter's, whichever site it was attached to.
  const std::optional<Adapter>& adapter(std::size_t index) const;

  /// `module` without what only some of transformers' classes put before it, such as `language_model.`.
  std::string plain_name(const std::string& module) const;
  /// A plain name as a multimodal class has it.
  static std::string multimodal_name(const std::string& plain);
  /// What a new adapter calls the site.
  std::string new_name(const AdapterSite& site) const {
    return is_multimodal_ ? multimodal_name(site.name) : site.name;
  }
  /// Whether transformers loads the model with its vision tower.
  bool is_multimodal() const { return is_multimodal_; }
  /// Whether the family's files stack its experts, so that PEFT has never known them apart.
  bool stacks_experts() const { return stacks_experts_; }
  /// The site of that name in any spelling, or null.
  const AdapterSite* find(const std::string& module) const;
  /// The adapter that was attached to this very site, or null.
  const Adapter* adapter_of(const AdapterSite& site) const;
  /// Of all that are attached, in the model's order.
  std::vector<AdapterSpec> specs() const;

  /// Attaches factors without values, and freezes the model's own parameters. If it throws, nothing has changed.
  void attach(const std::vector<AdapterSpec>& specs) const;

 private:
  void add(const MappedTensor& tensor, const std::string& name, AdapterSite::Kind kind);
  void attach_to(const AdapterSite& site, const AdapterSpec& spec) const;

  std::vector<NamedParameter> parameters_;
  std::vector<RenamedPrefix> prefixes_;
  bool stacks_experts_ = false, is_multimodal_ = false;
  std::vector<AdapterSite> sites_;
  std::map<std::string, std::size_t> by_name_;
};

}  // namespace tessera::detail
