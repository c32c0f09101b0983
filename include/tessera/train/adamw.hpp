#pragma once

#include "tessera/train/optimizer.hpp"

namespace tessera {

/// All of AdamW's settings but the learning rate, which each step is given.
struct AdamWOptions {
  double beta1 = 0.9;         ///< The decay of the gradients' running mean, in [0, 1).
  double beta2 = 0.95;        ///< That of their squares'.
  double epsilon = 1e-8;      ///< Added to the root of the latter. It must be above 0.
  double weight_decay = 0.1;  ///< On matrices and tables, not on scales, biases or other vectors.
  double clip_norm = 1;       ///< Gradients are scaled down to this norm over all parameters; 0 turns that off.
  bool zero1 = false;         ///< Splits master weights and moments over `data`.
  bool allow_unused = false;  ///< As in `OptimizerOptions`.
};

/// AdamW on float32 master weights. Its state is `first_moment` and `second_moment`.
class AdamW : public Optimizer {
 public:
  /// Shares the parameters, and makes moments of zeros. Throws `InputError` for an option out of range, or if no
  /// parameter is trainable. Every rank must make one.
  explicit AdamW(const ParameterList& parameters, const AdamWOptions& options = {});

 private:
  void update(const ParameterUpdate& parameter) override;

  AdamWOptions options_;
};

}  // namespace tessera
