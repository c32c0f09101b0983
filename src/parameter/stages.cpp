// Which pipeline stages hold a parameter, and the gradient of one that several hold.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "comm/stage_messages.hpp"
#include "parameter/gradient_sums.hpp"
#include "parameter/parameter_state.hpp"
#include "tensor/local.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::detail {

void ParameterState::place_on(std::vector<int> stages) {
  Rank& rank = *form.rank;
  std::ranges::sort(stages);
  stages.erase(std::ranges::unique(stages).begin(), stages.end());
  if (stages.empty() || stages.front() < 0 || stages.back() >= rank.mesh().stages()) {
    throw InputError(fmt::format("{} cannot be placed on the stages [{}] of the mesh {}", subject(),
                                 fmt::join(stages, ", "), to_string(rank.mesh())));
  }
  rank.tape().stages_differ = rank.mesh().stages() > 1;
  if (adapter) {
    adapter->a.place_on_stages(stages);
    adapter->b.place_on_stages(stages);
  }
  stages_ = std::move(stages);
  is_here_ = std::ranges::binary_search(stages_, rank.stage());
  if (is_here_) return;
  master_.reset();
  codes_.reset();
  gradient_.reset();
  for (Derived& entry : derived_) entry.made.reset();
}

std::vector<int> ParameterState::stages() const {
  if (!stages_.empty()) return stages_;
  std::vector<int> all(form.rank->mesh().stages());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

void ParameterState::require_here() const {
  if (is_here_) return;
  throw InputError(fmt::format(
      "{} lies on pipeline stage {}, and stage {} asks for it. A decoder places each parameter by where `visit` names "
      "it: before its numbered layers, in one of them, or after them. Name it again wherever else it is used.",
      subject(), fmt::join(stages_, " and "), form.rank->stage()));
}

// The first stage adds the terms and returns the sum, so that all copies get the same bits.
void ParameterState::sum_gradient_over_stages() {
  Rank& rank = *form.rank;
  const std::vector<int> holders = stages();
  const auto received = [&](int stage) {
    return Value(master_form_, receive_from_stage(rank, DType::float32, master_form_.box().extents, stage).wait());
  };
  if (!gradient_) gradient_ = full(master_form_, DType::float32, 0);
  if (is_first_held_here()) {
    for (const int stage : std::span(holders).subspan(1)) accumulate_into(gradient_, received(stage));
    for (const int stage : std::span(holders).subspan(1)) send_to_stage(rank, gradient_.value().local(), stage);
  } else {
    send_to_stage(rank, gradient_->local(), holders[0]);
    gradient_ = received(holders[0]);
  }
  is_summed_over_stages_ = true;
  GradientSums::of(rank).note_sum_over_stages(shared_from_this());
}

void ParameterState::reopen_gradient() {
  if (std::exchange(is_summed_over_stages_, false) && !is_first_held_here()) gradient_.reset();
}

}  // namespace tessera::detail
