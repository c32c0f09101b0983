#pragma once
// What all optimizers share, so that one of your own is just its update rule.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tessera/nn/module.hpp"

namespace tessera {

/// The settings that do not depend on the update rule.
struct OptimizerOptions {
  double clip_norm = 1;  ///< Gradients are scaled down to this norm over all parameters; 0 turns that off.
  bool zero1 = false;    ///< Splits master weights and state over `data`.
  /// Leaves a trainable parameter as it is in a step where no backward pass reached it. Otherwise that is an error.
  bool allow_unused = false;
};

/// What an optimizer's step found.
struct StepResult {
  float grad_norm = 0;  ///< Before clipping, and the same on every rank.
  bool applied = true;  ///< False if the norm was not finite or the step was empty. Nothing has changed then.
  bool empty = false;   ///< No batch of the step had a target.
};

/// The norm of the trainable parameters' finished gradients, with each element counted once.
float gradient_norm(const ParameterList& parameters);

/// One parameter's turn in a step. Its value, its gradient and its state have one layout, also under ZeRO-1, so
/// element-wise work on them moves no data.
struct ParameterUpdate {
  const AnyParameter& weights;          ///< Gets its new value by `assign`.
  std::span<const AnyParameter> state;  ///< Likewise. They are in the order of their names, and start as zeros.
  double learning_rate;                 ///< As given to `step`.
  float clip_factor;                    ///< Still to be multiplied into `weights.gradient()`.
  bool decays;                          ///< True for matrices and tables, and not for scales, biases or other vectors.
};

/// Derive from it and override `update`. It keeps the state, and does ZeRO-1, clipping, the skipping of steps that are
/// not finite, and the steps of delayed scaling. It is a module, so checkpoints take it.
class Optimizer {
 public:
  /// The parameters keep their weights and their layout.
  virtual ~Optimizer() = default;

  /// Finishes the accumulated gradients, updates the weights, clears the gradients, and moves delayed scales on. Every
  /// rank must call it. A trainable parameter that no backward pass reached is an `InputError`, and nothing changes.
  StepResult step(double learning_rate);

  /// The state, as `NAME.PATH`, and the amax histories. They are parameters that are not trained.
  void visit(ParameterVisitor& visitor) const;
  /// How many steps were applied. Within `update`, that includes the present one.
  std::int64_t updates() const { return updates_; }
  /// Restores that count after a checkpoint is loaded. Stochastic rounding and AdamW's bias correction depend on it.
  void set_updates(std::int64_t updates);

 protected:
  /// Gives each parameter that is trainable now a float32 tensor of its shape for each of `state_names`. The parameters
  /// may get their values later. Throws `InputError` if none is trainable.
  Optimizer(const ParameterList& parameters, std::vector<std::string> state_names, const OptimizerOptions& options);

 private:
  /// The update rule. Every rank calls it for the same parameters in the same order.
  virtual void update(const ParameterUpdate& parameter) = 0;

  struct Slot {
    std::string path;
    AnyParameter weights;
    std::vector<AnyParameter> state{};
  };

  void require_gradients() const;

  double clip_norm_;
  bool allow_unused_;
  ParameterList parameters_;
  std::vector<std::string> state_names_;
  std::vector<Slot> slots_;
  std::vector<NamedParameter> frozen_;
  std::int64_t updates_ = 0;
};

}  // namespace tessera
