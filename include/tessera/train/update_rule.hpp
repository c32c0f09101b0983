#pragma once
// The part of an optimizer that moves the weights, such as AdamW or Muon, and the state that it keeps.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/parameter/parameter.hpp"

namespace tessera {

/// One tensor of optimizer state, which starts as zeros. To resume on another mesh, only its layout may depend on the
/// mesh.
struct StateSpec {
  std::string name;  ///< Checkpoints store the tensor as `NAME.PATH`.
  Layout layout{};   ///< It has no marks.
  Shape shape{};     ///< The extents over all ranks.
  /// float32 or bfloat16. `value` gives float32 either way. `assign` rounds to the nearest value of this type, and
  /// `ParameterUpdate::assign_state` stochastically.
  DType dtype = DType::float32;

  /// State with the shape of `weights`, split as their master weights are.
  static StateSpec like(std::string name, const AnyParameter& weights, DType dtype = DType::float32);
  /// State with only the dimensions `dims` of `weights`, such as one of Adafactor's factors.
  static StateSpec along(std::string name, const AnyParameter& weights, const Names& dims,
                         DType dtype = DType::float32);
};

/// One parameter's turn in a step. Its value, its gradient and any state made by `StateSpec::like` have one layout,
/// also under ZeRO-1, so element-wise work on them moves no data.
struct ParameterUpdate {
  const AnyParameter& weights;          ///< The rule gives them their new value with `assign`.
  std::span<const AnyParameter> state;  ///< The rule's state, in the order declared. It is assigned likewise.
  double learning_rate;                 ///< The group's rate in this step.
  float clip_factor;                    ///< The rule must multiply `weights.gradient()` by it.
  bool decays;                          ///< True for matrices and tables, and for vectors if the group says so.
  double weight_decay = 0;              ///< The group's weight decay, or 0 if this parameter does not decay.
  std::int64_t step = 1;                ///< The number of applied steps, including this one.
  std::string_view path{};              ///< The parameter's path. With `step`, it can seed random numbers.

  /// Assigns `state[index]`. If that is bfloat16 it rounds stochastically, alike on every mesh, so that a running mean
  /// follows changes which rounding to the nearest value would undo.
  void assign_state(std::size_t index, const ShardedTensor<float, Auto>& value) const;
};

/// How the parameters of an `OptimizerGroup` change. Only what `state_for` declares is kept in checkpoints.
///
/// Every rank makes the same calls in the same order, so a rule may communicate. It runs without recording gradients.
class UpdateRule {
 public:
  virtual ~UpdateRule() = default;  ///< A group holds its rule by a pointer to this class.

  /// The state to keep for a parameter, which may not have values yet. By default there is none.
  virtual std::vector<StateSpec> state_for(const AnyParameter& weights) const;

  /// Assigns the new weights and the new state of one parameter.
  virtual void update(const ParameterUpdate& parameter) = 0;

  /// Updates all of a group's parameters that have a gradient. By default it calls `update` for each in turn. Override
  /// it to share work among them, as when each rank is to take some whole matrices.
  virtual void update_group(std::span<const ParameterUpdate> parameters);
};

}  // namespace tessera
