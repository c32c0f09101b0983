#pragma once
// The optimizer: parameter groups with their own update rules, under shared clipping, skipping and ZeRO-1.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tessera/nn/module.hpp"
#include "tessera/train/update_rule.hpp"

namespace tessera {

/// The settings that all groups share.
struct OptimizerOptions {
  double clip_norm = 1;  ///< Gradients are scaled down to this norm over all parameters; 0 turns that off.
  bool zero1 = false;    ///< Splits master weights and state over `data`.
  /// Leaves a trainable parameter as it is in a step where no backward pass reached it. Otherwise that is an error.
  bool allow_unused = false;
};

/// Says whether a parameter belongs to a group. It must give the same answer on every rank.
using ParameterSelector = std::function<bool(const NamedParameter&)>;

/// Selects the weights of linear layers, routers and experts. It leaves out embeddings, output heads, convolutions and
/// vectors.
bool is_linear_weight(const NamedParameter& entry);

/// Selects the parameters in whose path the regular expression `pattern` is found. Any path of a tied one counts.
ParameterSelector path_matches(const std::string& pattern);

/// Parameters that share an update rule, a learning rate and a weight decay.
struct OptimizerGroup {
  /// A parameter joins the first group that selects it. A group without a selector takes all that are left.
  ParameterSelector select{};
  /// Such as `std::make_shared<AdamWRule>()`. Groups may share one.
  std::shared_ptr<UpdateRule> rule{};
  /// Multiplies the learning rate.
  double rate_scale = 1;
  /// If set, it gives the rate in place of `step`'s argument. It gets `ParameterUpdate::step`. A `Schedule` fits.
  std::function<double(std::int64_t)> schedule{};
  /// The rule applies it to matrices and tables.
  double weight_decay = 0.1;
  /// Has scales, biases and other vectors decay too.
  bool decay_vectors = false;
};

/// What an optimizer's step found.
struct StepResult {
  float grad_norm = 0;  ///< Before clipping, and the same on every rank.
  bool applied = true;  ///< False if the norm was not finite or the step was empty. No value has changed then.
  bool empty = false;   ///< No batch of the step had a target.
};

/// The norm of the trainable parameters' finished gradients, with each element counted once.
float gradient_norm(const ParameterList& parameters);

/// Keeps the rules' state, and does ZeRO-1, clipping, the skipping of steps that are not finite, and the steps of
/// delayed scaling, once for all groups. It is a module, so checkpoints take it.
///
/// For one rule on all parameters, a class may instead derive from it and override `update`. It is then the rule of its
/// only group.
class Optimizer : protected UpdateRule {
 public:
  /// Puts each parameter that is trainable now in a group, and makes its state. The parameters may get their values
  /// later. Throws `InputError` if a group gets no parameter, or a trainable parameter no group.
  template <class = void>  // A template, so that braces which fit both constructors mean the state's names.
  Optimizer(const ParameterList& parameters, std::vector<OptimizerGroup> groups, const OptimizerOptions& options = {})
      : options_(options), parameters_(parameters), groups_(std::move(groups)) {
    require_rules();
    make_slots();
  }

  /// Finishes the accumulated gradients, updates the weights, clears the gradients, and moves delayed scales on. Every
  /// rank must call it. A trainable parameter that no backward pass reached is an `InputError`, and nothing changes.
  StepResult step(double learning_rate);

  /// The state, as `NAME.PATH`, and the amax histories. They are parameters that are not trained.
  void visit(ParameterVisitor& visitor) const;
  /// The parameters of one group, counted from 0.
  ParameterList group_parameters(std::size_t group) const;
  /// How many steps were applied. Within `update`, that includes the present one.
  std::int64_t updates() const { return updates_; }
  /// Restores that count after a checkpoint is loaded. Stochastic rounding, AdamW's bias correction and the groups' own
  /// schedules depend on it.
  void set_updates(std::int64_t updates);

 protected:
  /// For a class that overrides `update`. It gives each trainable parameter a float32 tensor of its shape for each of
  /// `state_names`. Throws `InputError` if none is trainable.
  Optimizer(const ParameterList& parameters, std::vector<std::string> state_names, const OptimizerOptions& options);

 private:
  struct Slot {
    NamedParameter entry;
    std::size_t group = 0;
    std::vector<std::string> state_names{};
    std::vector<AnyParameter> state{};
  };

  // The constructor asks for the state, too early for a derived class to answer.
  std::vector<StateSpec> state_for(const AnyParameter& weights) const final;
  void update(const ParameterUpdate& parameter) override;

  UpdateRule& rule_of(std::size_t group) { return groups_[group].rule ? *groups_[group].rule : *this; }
  void require_rules() const;
  void make_slots();
  void make_state(Slot& slot);
  void require_gradients() const;
  std::vector<double> group_rates(double learning_rate) const;
  std::vector<ParameterUpdate> members_of(std::size_t group, double learning_rate, float clip_factor) const;
  /// Each of these returns the gradients' norm, and changes nothing if that is not finite.
  float update_by_rules(const std::vector<double>& rates);
  float update_on_device(const std::vector<double>& rates);

  OptimizerOptions options_;
  ParameterList parameters_;
  std::vector<OptimizerGroup> groups_;
  std::vector<std::string> state_names_;
  std::vector<Slot> slots_;
  std::vector<NamedParameter> frozen_;
  std::int64_t updates_ = 0;
};

}  // namespace tessera
