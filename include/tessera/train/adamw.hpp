#pragma once

#include "tessera/train/optimizer.hpp"

namespace tessera {

/// The settings of AdamW's rule. The rate and the weight decay are its group's.
struct AdamWRuleOptions {
  double beta1 = 0.9;                  ///< The decay of the gradients' running mean, in [0, 1).
  double beta2 = 0.95;                 ///< The decay of their squares' running mean, in [0, 1).
  double epsilon = 1e-8;               ///< Added to the root of the squares' mean. It must be above 0.
  DType state_dtype = DType::float32;  ///< The moments' type: this, or bfloat16 with stochastic rounding.
};

/// AdamW as the rule of a group, in one fused kernel. Another rule may hold one, and hand parameters on to it.
class AdamWRule : public UpdateRule {
 public:
  /// Throws `InputError` for an option out of range.
  explicit AdamWRule(const AdamWRuleOptions& options = {});

  /// `first_moment` and `second_moment`.
  std::vector<StateSpec> state_for(const AnyParameter& weights) const override;
  /// `parameter.state` must begin with those two. Any further state is left alone.
  void update(const ParameterUpdate& parameter) override;
  /// The same step along `gradient` in place of the parameter's own. It is still multiplied by the clip factor.
  void update_with(const ParameterUpdate& parameter, const ShardedTensor<float, Auto>& gradient) const;

 private:
  friend class Optimizer;

  /// `gradient` is this rank's part, split as the master weights are.
  detail::kernels::AdamW kernel_for(const ParameterUpdate& parameter, const Array& gradient) const;

  AdamWRuleOptions options_;
};

/// All of AdamW's settings but the learning rate, which each step is given.
struct AdamWOptions {
  double beta1 = 0.9;         ///< The decay of the gradients' running mean, in [0, 1).
  double beta2 = 0.95;        ///< The decay of their squares' running mean, in [0, 1).
  double epsilon = 1e-8;      ///< Added to the root of the squares' mean. It must be above 0.
  double weight_decay = 0.1;  ///< On matrices and tables, not on scales, biases or other vectors.
  double clip_norm = 1;       ///< Gradients are scaled down to this norm over all parameters; 0 turns that off.
  bool zero1 = false;         ///< Splits master weights and moments over `data`.
  bool allow_unused = false;  ///< As in `OptimizerOptions`.
  DType state_dtype = DType::float32;  ///< As in `AdamWRuleOptions`. bfloat16 saves four bytes for each weight.
};

/// An optimizer with one group, whose rule is `AdamWRule`.
class AdamW : public Optimizer {
 public:
  /// Shares the parameters, and makes moments of zeros. Throws `InputError` for an option out of range, or if no
  /// parameter is trainable. Every rank must make one.
  explicit AdamW(const ParameterList& parameters, const AdamWOptions& options = {});
};

}  // namespace tessera
