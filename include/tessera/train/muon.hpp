#pragma once
// Muon: momentum that is orthogonalized matrix by matrix.

#include "tessera/train/adamw.hpp"

namespace tessera {

/// The settings of Muon's rule. The rate and the weight decay are its group's.
struct MuonRuleOptions {
  double momentum = 0.95;              ///< The decay of the gradients' running mean, in [0, 1). It is Nesterov's.
  DType dtype = DType::float32;        ///< The type in which matrices travel and are orthogonalized: this or bfloat16.
  DType state_dtype = DType::float32;  ///< The momentum's type: this, or bfloat16 with stochastic rounding.
};

/// `torch.optim.Muon` with `match_rms_adamw`, so a rate that suits AdamW suits it too. It takes the matrices that
/// `as_matrices` gives. Each is orthogonalized by just one of the ranks that hold parts or copies of it.
class MuonRule : public UpdateRule {
 public:
  /// Throws `InputError` for an option out of range.
  explicit MuonRule(const MuonRuleOptions& options = {});

  /// `momentum`.
  std::vector<StateSpec> state_for(const AnyParameter& weights) const override;
  /// Updates a group of one.
  void update(const ParameterUpdate& parameter) override;
  /// Deals the matrices to the ranks, which then work at the same time.
  void update_group(std::span<const ParameterUpdate> parameters) override;

 private:
  MuonRuleOptions options_;
};

/// Selects the weights of linear layers and experts, and their adapters' factors, but not of routers.
bool is_muon_weight(const NamedParameter& entry);

/// Muon for the parameters that `is_muon_weight` selects, and AdamW for the rest.
class Muon : public Optimizer {
 public:
  /// The weight decay, the clipping and ZeRO-1 in `adamw` hold for both.
  explicit Muon(const ParameterList& parameters, const AdamWOptions& adamw = {}, const MuonRuleOptions& muon = {});
};

}  // namespace tessera
