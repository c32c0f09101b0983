#include "tessera/train/muon.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "parameter/parameter_state.hpp"
#include "tensor/local.hpp"
#include "tessera/parameter/matrices.hpp"
#include "tessera/tensor.hpp"
#include "train/matrix_owners.hpp"
#include "train/setting_range.hpp"

namespace tessera {
namespace {

using Float32Tensor = ShardedTensor<float, Auto>;

/// Brings each matrix's singular values near 1, by five Newton-Schulz steps. It does not communicate.
template <Real T>
Array orthogonalized(Rank& rank, const Array& matrices) {
  if (matrices.size() == 0) return matrices;
  const Dims& extents = matrices.shape();
  const detail::Form form{&rank, Layout(Names{"stack", "rows", "columns"}), {extents[0], extents[1], extents[2]}};
  const Float32Tensor given = cast<float>(ShardedTensor<T, Auto>(detail::trusted, detail::Value(form, matrices)));
  ShardedTensor<T, Auto> x = cast<T>(given / maximum(sqrt(sum(given * given, "rows columns")), 1e-7F));
  const Name side = extents[1] <= extents[2] ? "rows" : "columns";  // The shorter is cheaper.
  for (int step = 0; step < 5; ++step) {
    const auto other = rename(x, side, "other");
    const auto gram = einsum(x, other, {"stack", side, "other"});
    const auto square = einsum(rename(gram, "other", "inner"), rename(gram, side, "inner"), {"stack", side, "other"});
    // The terms nearly cancel, so each sum is rounded only once.
    const auto polynomial = cast<T>(-4.775F * cast<float>(gram) + 2.0315F * cast<float>(square));
    x = cast<T>(3.4445F * cast<float>(x) + cast<float>(einsum(polynomial, other, "stack rows columns")));
  }
  return x.untyped().local();
}

/// Moves the momentum on, and returns the matrices to orthogonalize.
detail::Value nesterov_direction(const ParameterUpdate& parameter, const MuonRuleOptions& options) {
  const auto beta = static_cast<float>(options.momentum);
  const Float32Tensor fresh = (1 - beta) * parameter.clip_factor * parameter.weights.gradient();
  const Float32Tensor momentum = beta * parameter.state[0].value() + fresh;
  parameter.assign_state(0, momentum);
  return detail::to_matrix_stack(parameter.weights,
                                 detail::converted((beta * momentum + fresh).untyped(), options.dtype));
}

void step_along(const ParameterUpdate& parameter, const detail::Value& matrices) {
  // This gives the step AdamW's usual root mean square, 0.2, whatever the shape.
  const double size = 0.2 * std::sqrt(std::max(matrices.shape()[1].size, matrices.shape()[2].size));
  const Float32Tensor direction(
      detail::trusted, detail::converted(detail::from_matrix_stack(parameter.weights, matrices), DType::float32));
  const double rate = parameter.learning_rate;
  parameter.weights.assign(static_cast<float>(1 - rate * parameter.weight_decay) * parameter.weights.value() -
                           static_cast<float>(rate * size) * direction);
}

/// A parameter whose matrices are on their way to their owners, or back.
struct Orthogonalizing {
  const ParameterUpdate* parameter;
  detail::MatrixOwners owners;
  detail::Arrival arrival;
};

/// No rank waits for another's work until it has done its own.
void finish_round(std::vector<Orthogonalizing> round) {
  std::vector<Array> owned;
  owned.reserve(round.size());
  for (Orthogonalizing& each : round) owned.push_back(std::exchange(each.arrival, nullptr)());
  for (Array& matrices : owned) {
    Rank& rank = round[0].parameter->weights.rank();
    matrices = matrices.dtype() == DType::float32 ? orthogonalized<float>(rank, matrices)
                                                  : orthogonalized<bfloat16>(rank, matrices);
  }
  for (std::size_t i = 0; i < round.size(); ++i)
    round[i].arrival = round[i].owners.hand_back(std::exchange(owned[i], {}));
  for (Orthogonalizing& each : round)
    step_along(*each.parameter, {each.owners.form(), std::exchange(each.arrival, nullptr)()});
}

std::vector<OptimizerGroup> muon_groups(const ParameterList& parameters, const AdamWOptions& adamw,
                                        const MuonRuleOptions& muon) {
  const AdamWRuleOptions others{adamw.beta1, adamw.beta2, adamw.epsilon, adamw.state_dtype};
  std::vector<OptimizerGroup> groups{
      {.select = is_muon_weight, .rule = std::make_shared<MuonRule>(muon), .weight_decay = adamw.weight_decay},
      {.select = std::not_fn(is_muon_weight),
       .rule = std::make_shared<AdamWRule>(others),
       .weight_decay = adamw.weight_decay}};
  std::erase_if(groups, [&](const OptimizerGroup& group) {
    return std::ranges::none_of(
        parameters, [&](const NamedParameter& entry) { return entry.parameter.trainable() && group.select(entry); });
  });
  return groups;
}

}  // namespace

MuonRule::MuonRule(const MuonRuleOptions& options) : options_(options) {
  detail::require_within("the momentum", options.momentum, 1);
  if (options.dtype != DType::float32 && options.dtype != DType::bfloat16)
    throw InputError("MuonRule: its dtype must be float32 or bfloat16");
}

std::vector<StateSpec> MuonRule::state_for(const AnyParameter& weights) const {
  return {StateSpec::like("momentum", weights, options_.state_dtype)};
}

void MuonRule::update(const ParameterUpdate& parameter) { update_group(std::span(&parameter, 1)); }

void MuonRule::update_group(std::span<const ParameterUpdate> parameters) {
  // A round gives each rank about one turn, which bounds the memory. Turns of like size end at the same time.
  std::multimap<std::int64_t, const ParameterUpdate*, std::greater<>> by_size;
  for (const ParameterUpdate& parameter : parameters)
    by_size.emplace(element_count(sizes(parameter.weights.shape())), &parameter);
  std::vector<Orthogonalizing> round;
  std::int64_t turn = 0;
  for (const auto& [size, parameter] : by_size) {
    const detail::Value direction = nesterov_direction(*parameter, options_);
    const detail::MatrixOwners owners(direction.form(), turn);
    round.push_back({parameter, owners, owners.collect(direction.local())});
    turn += owners.count();
    if (turn < owners.group_size()) continue;
    finish_round(std::exchange(round, {}));
    turn = 0;
  }
  finish_round(std::move(round));
}

bool is_muon_weight(const NamedParameter& entry) {
  const Operation operation = entry.parameter.state().factor_of.value_or(entry.parameter.operation());
  return operation != Operation::none && operation != Operation::router;
}

Muon::Muon(const ParameterList& parameters, const AdamWOptions& adamw, const MuonRuleOptions& muon)
    : Optimizer(parameters, muon_groups(parameters, adamw, muon), {adamw.clip_norm, adamw.zero1, adamw.allow_unused}) {}

}  // namespace tessera
