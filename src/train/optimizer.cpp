#include "tessera/train/optimizer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <typeinfo>
#include <utility>

#include "nn/path_pattern.hpp"
#include "parameter/gradient_sums.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/adamw_factors.hpp"
#include "tessera/nn/quantization.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/gradient.hpp"
#include "tessera/train/adamw.hpp"
#include "train/setting_range.hpp"

namespace tessera {
namespace {

AnyParameter zero_state(const AnyParameter& weights, const StateSpec& spec, const std::string& path) {
  if (spec.dtype != DType::float32 && spec.dtype != DType::bfloat16) {
    throw InputError(fmt::format("optimizer: the state '{}' of '{}' is {}, and must be float32 or bfloat16", spec.name,
                                 path, to_string(spec.dtype)));
  }
  AnyParameter state(weights.rank(), spec.layout, spec.shape, {.kind = ParameterKind::state});
  state.state().assigned_as = spec.dtype;
  if (weights.rank().tape().stages_differ) state.place_on_stages(weights.state().stages());
  if (state.is_on_this_stage()) state.state().set_master(detail::full(state.state().form, spec.dtype, 0));
  return state;
}

bool decays_by_default(const AnyParameter& weights) {
  const ParameterKind kind = weights.options().kind;
  return (kind == ParameterKind::matrix || kind == ParameterKind::table) && weights.shape().size() > 1;
}

bool selects(const OptimizerGroup& group, const NamedParameter& entry) { return !group.select || group.select(entry); }

/// Such as "'a.weight' and 3 more".
std::string first_and_count(const std::vector<std::string>& paths) {
  return fmt::format("'{}'{}", paths[0], paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "");
}

/// Finishes the gradients, and leaves the sum of their squares on the device.
Array squared_norm(const ParameterList& parameters) {
  Rank& rank = parameters.begin()->parameter.rank();
  const Axes in_stage = rank.mesh().axes_within_stage();
  std::vector<detail::GradientSums::Owner> trained;
  for (const NamedParameter& entry : parameters) {
    if (entry.parameter.trainable()) trained.push_back(entry.parameter.state().shared_from_this());
  }
  detail::GradientSums::of(rank).finish(trained);
  const Array own = rank.device().full(DType::float32, {1}, 0);
  std::vector<detail::kernels::SumSquares> parts;
  for (const NamedParameter& entry : parameters) {
    const detail::ParameterState& state = entry.parameter.state();
    if (!state.trainable || !state.is_here() || !(state.has_gradient() || state.is_shared_by_stages())) continue;
    const ShardedTensor<float, Auto> gradient = entry.parameter.gradient();  // The parameter keeps it.
    // Of the ranks that hold the same part, the first counts it.
    if (state.is_first_held_here() &&
        rank.mesh().index_in_group(rank.index(), in_stage - gradient.layout().axes()) == 0)
      parts.push_back({gradient.local().view(), own.view()});
  }
  if (!parts.empty()) rank.device().run(detail::kernels::Merged<detail::kernels::SumSquares>{parts});
  return rank.communicator().all_reduce(own, rank.mesh().active_axes()).wait();
}

float root_of(const Array& square, Device& device) { return std::sqrt(device.start_read(square).get<float>()[0]); }

/// A derived rule may do anything, so it does not count.
bool has_plain_adamw(const OptimizerGroup& group) {
  const UpdateRule* rule = group.rule.get();
  return rule != nullptr && typeid(*rule) == typeid(AdamWRule);
}

}  // namespace

bool is_linear_weight(const NamedParameter& entry) { return entry.parameter.operation() != Operation::none; }

ParameterSelector path_matches(const std::string& pattern) {
  return [compiled = detail::PathPattern("path_matches", pattern)](const NamedParameter& entry) {
    const auto is_found = [&](const std::string& path) { return compiled.occurs_in(path); };
    return is_found(entry.path) || std::ranges::any_of(entry.aliases, is_found);
  };
}

float gradient_norm(const ParameterList& parameters) {
  if (parameters.size() == 0) return 0;
  return root_of(squared_norm(parameters), parameters.begin()->parameter.rank().device());
}

Optimizer::Optimizer(const ParameterList& parameters, std::vector<std::string> state_names,
                     const OptimizerOptions& options)
    : options_(options),
      parameters_(parameters),
      groups_{OptimizerGroup{.weight_decay = 0}},
      state_names_(std::move(state_names)) {
  make_slots();
}

std::vector<StateSpec> Optimizer::state_for(const AnyParameter& weights) const {
  std::vector<StateSpec> specs;
  specs.reserve(state_names_.size());
  for (const std::string& name : state_names_) specs.push_back(StateSpec::like(name, weights));
  return specs;
}

void Optimizer::update(const ParameterUpdate& /*parameter*/) {
  throw InputError(
      "optimizer: it has no update rule. A class that derives from Optimizer must override update, and must not be "
      "copied into a plain Optimizer.");
}

void Optimizer::require_rules() const {
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    if (groups_[i].rule) continue;
    throw InputError(fmt::format("optimizer: groups[{}] has no rule. Give it one, such as an AdamWRule.", i));
  }
}

void Optimizer::make_slots() {
  detail::require_within("the clipping norm", options_.clip_norm);
  for (const OptimizerGroup& group : groups_) {
    detail::require_within("the weight decay", group.weight_decay);
    detail::require_within("the rate's scale", group.rate_scale);
  }
  std::vector<std::string> left_out;
  for (const NamedParameter& entry : parameters_) {
    if (!entry.parameter.trainable()) {
      frozen_.push_back(entry);
      continue;
    }
    const auto group = std::ranges::find_if(groups_, [&](const OptimizerGroup& each) { return selects(each, entry); });
    if (group == groups_.end()) {
      left_out.push_back(entry.path);
    } else {
      slots_.push_back({entry, static_cast<std::size_t>(group - groups_.begin())});
    }
  }
  if (!left_out.empty()) {
    throw InputError(fmt::format(
        "optimizer: no group selects the trainable parameter {}. Freeze it, or add a last group without a selector.",
        first_and_count(left_out)));
  }
  if (slots_.empty()) throw InputError("optimizer: no parameter is trainable");
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    if (std::ranges::count(slots_, i, &Slot::group) > 0) continue;
    const bool shadowed =
        std::ranges::any_of(slots_, [&](const Slot& slot) { return selects(groups_[i], slot.entry); });
    throw InputError(fmt::format(
        "optimizer: groups[{}] gets no parameter: {}", i,
        shadowed ? "earlier groups take all that it selects. Put it before them, or drop it."
                 : fmt::format("it selects none that is trainable. Their paths are like '{}'.", slots_[0].entry.path)));
  }
  // This changes the parameters, so it comes after the checks.
  for (Slot& slot : slots_) make_state(slot);
}

void Optimizer::make_state(Slot& slot) {
  const AnyParameter& weights = slot.entry.parameter;
  if (options_.zero1) weights.split_master_over("data");
  if (weights.has_values()) weights.assign(weights.value());  // Widens weights that were loaded as bfloat16.
  for (const StateSpec& spec : rule_of(slot.group).state_for(weights)) {
    if (spec.name.empty() || std::ranges::count(slot.state_names, spec.name) > 0) {
      throw InputError(fmt::format("optimizer: each state of '{}' needs a name of its own, which '{}' is not",
                                   slot.entry.path, spec.name));
    }
    slot.state.push_back(zero_state(weights, spec, slot.entry.path));
    slot.state_names.push_back(spec.name);
  }
}

void Optimizer::require_gradients() const {
  std::vector<std::string> unreached;
  for (const Slot& slot : slots_) {
    const detail::ParameterState& state = slot.entry.parameter.state();
    if (state.trainable && state.is_here() && !state.has_gradient() && !state.is_shared_by_stages())
      unreached.push_back(slot.entry.path);
  }
  if (unreached.empty()) return;
  throw InputError(fmt::format(
      "optimizer: no backward pass reached the trainable parameter {}, which would never learn. Use it in the "
      "loss, freeze it, or set allow_unused.",
      first_and_count(unreached)));
}

std::vector<double> Optimizer::group_rates(double learning_rate) const {
  detail::require_within("the learning rate", learning_rate);
  std::vector<double> rates;
  for (const OptimizerGroup& group : groups_) {
    const double rate = group.schedule ? group.schedule(updates_ + 1) : learning_rate;
    detail::require_within("the rate from a group's schedule", rate);
    rates.push_back(rate * group.rate_scale);
  }
  return rates;
}

std::vector<ParameterUpdate> Optimizer::members_of(std::size_t group, double learning_rate, float clip_factor) const {
  std::vector<ParameterUpdate> members;
  for (const Slot& slot : slots_) {
    const AnyParameter& weights = slot.entry.parameter;
    if (slot.group != group || !weights.trainable() || !weights.state().has_gradient()) continue;
    const bool decays = groups_[group].decay_vectors || decays_by_default(weights);
    members.push_back({weights, slot.state, learning_rate, clip_factor, decays,
                       decays ? groups_[group].weight_decay : 0, updates_, slot.entry.path});
  }
  return members;
}

float Optimizer::update_by_rules(const std::vector<double>& rates) {
  const float norm = gradient_norm(parameters_);
  if (!std::isfinite(norm)) return norm;
  ++updates_;
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    const auto members = members_of(group, rates[group], detail::clip_factor(norm, options_.clip_norm));
    if (!members.empty()) rule_of(group).update_group(members);
  }
  return norm;
}

// One kernel clips, skips and updates, so a GPU need not wait for the host to read the norm.
float Optimizer::update_on_device(const std::vector<double>& rates) {
  Device& device = slots_[0].entry.parameter.rank().device();
  const Array square = squared_norm(parameters_);
  std::vector<detail::kernels::AdamW> parts;
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    const auto& rule = dynamic_cast<const AdamWRule&>(rule_of(group));
    for (ParameterUpdate& member : members_of(group, rates[group], 1)) {
      ++member.step;
      detail::kernels::AdamW& part = parts.emplace_back(rule.kernel_for(member, member.weights.gradient().local()));
      part.squared_norm = square.view();
      part.clip_norm = options_.clip_norm;
    }
  }
  if (!parts.empty()) device.run(detail::kernels::Merged<detail::kernels::AdamW>{parts});
  const float norm = root_of(square, device);
  updates_ += std::isfinite(norm) ? 1 : 0;
  return norm;
}

StepResult Optimizer::step(double learning_rate) {
  const std::vector<double> rates = group_rates(learning_rate);
  for (const NamedParameter& entry : frozen_) {
    if (!entry.parameter.trainable()) continue;
    throw InputError(
        fmt::format("optimizer: '{}' was frozen when this optimizer was made. Make another for it.", entry.path));
  }
  const bool empty = std::ranges::all_of(slots_, [](const Slot& slot) {
    const detail::ParameterState& state = slot.entry.parameter.state();
    return state.had_empty_batch && !state.had_pipelined_batch && !state.has_gradient();
  });
  if (!empty && !options_.allow_unused) require_gradients();

  const NoGradients untracked(slots_[0].entry.parameter.rank());
  const auto finish_quantization = detail::start_finishing_quantization(parameters_);
  const float norm = empty                                           ? 0
                     : std::ranges::all_of(groups_, has_plain_adamw) ? update_on_device(rates)
                                                                     : update_by_rules(rates);
  const bool applied = !empty && std::isfinite(norm);
  for (const Slot& slot : slots_) slot.entry.parameter.clear_gradient();
  finish_quantization(updates_, applied);
  return {norm, applied, empty};
}

void Optimizer::set_updates(std::int64_t updates) {
  updates_ = updates;
  finish_quantization_step(parameters_, updates_, false);
}

void Optimizer::visit(ParameterVisitor& visitor) const {
  for (const Slot& slot : slots_) {
    for (std::size_t i = 0; i < slot.state.size(); ++i)
      visitor(slot.state_names[i] + '.' + slot.entry.path, slot.state[i]);
  }
  for (const NamedParameter& history : amax_histories(parameters_)) visitor(history.path, history.parameter);
}

ParameterList Optimizer::group_parameters(std::size_t group) const {
  if (group >= groups_.size())
    throw InputError(fmt::format("optimizer: there is no groups[{}] among its {}", group, groups_.size()));
  std::vector<NamedParameter> members;
  for (const Slot& slot : slots_) {
    if (slot.group == group) members.push_back(slot.entry);
  }
  return members;
}

}  // namespace tessera
