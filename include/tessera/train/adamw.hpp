#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tessera/nn/module.hpp"

namespace tessera {

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;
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
  explicit AdamW(const ParameterList& parameters, const AdamWOptions& options = {});

  /// Finishes the accumulated gradients, updates the weights, clears the gradients, and moves delayed scales on. Every
  /// rank must call it.
  StepResult step(double learning_rate);

  /// The moments and amax histories, as parameters that are not trained, so that checkpoints store them like weights.
  void visit(ParameterVisitor& visitor) const;
  /// How many updates the moments have seen.
  std::int64_t updates() const { return updates_; }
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
