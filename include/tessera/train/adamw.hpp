#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tessera/nn/module.hpp"

namespace tessera {

/// All of AdamW's settings but the learning rate, which each step is given.
struct AdamWOptions {
  double beta1 = 0.9;         ///< The decay of the gradients' running mean, in [0, 1).
  double beta2 = 0.95;        ///< That of their squares'.
  double epsilon = 1e-8;      ///< Added to the root of the latter. It must be above 0.
  double weight_decay = 0.1;  ///< On matrices and tables, not on scales, biases or other vectors.
  double clip_norm = 1;       ///< Gradients are scaled down to this norm over all parameters; 0 turns that off.
  bool zero1 = false;         ///< Splits master weights and moments over `data`.
};

/// What an optimizer's step found.
struct StepResult {
  float grad_norm = 0;  ///< Before clipping, and the same on every rank.
  bool applied = true;  ///< False if the norm was not finite. Weights and moments are then as they were.
};

/// The norm of the trainable parameters' finished gradients, with each element counted once.
float gradient_norm(const ParameterList& parameters);

/// AdamW on float32 master weights, with clipping. Parameters that are not trainable when it is made get no state.
class AdamW {
 public:
  /// Shares the parameters, and makes moments of zeros. Throws `InputError` for an option out of range, or if no
  /// parameter is trainable. Every rank must make one.
  explicit AdamW(const ParameterList& parameters, const AdamWOptions& options = {});

  /// Finishes the accumulated gradients, updates the weights, clears the gradients, and moves delayed scales on. Every
  /// rank must call it.
  StepResult step(double learning_rate);

  /// The moments and amax histories, as parameters that are not trained, so that checkpoints store them like weights.
  void visit(ParameterVisitor& visitor) const;
  /// How many updates the moments have seen.
  std::int64_t updates() const { return updates_; }
  /// Restores that count after a checkpoint is loaded. Bias correction and stochastic rounding depend on it.
  void set_updates(std::int64_t updates);

 private:
  struct Slot {
    std::string path;
    AnyParameter weights, first_moment, second_moment;
  };

  AdamWOptions options_;
  ParameterList parameters_;
  std::vector<Slot> slots_;
  std::vector<NamedParameter> frozen_;
  std::int64_t updates_ = 0;
};

}  // namespace tessera
