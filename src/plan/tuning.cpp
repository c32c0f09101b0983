#include "plan/tuning.hpp"

#include <algorithm>
#include <numeric>

#include "plan/search.hpp"
#include "runtime/rounding.hpp"
#include "tessera/models/batch.hpp"
#include "train/trainer/run_settings.hpp"

namespace tessera::detail {

MemoryChoices choices_of(const TrainSettings& settings) {
  return {*settings.remat, *settings.zero1, *settings.accumulate, *settings.batch_split, chunks_per_stage(settings)};
}

Tuning::Tuning(const TrainSettings& settings, const Mesh& mesh, const Hardware& hardware)
    : hardware_(hardware),
      given_(choices_of(settings)),
      stages_(mesh.stages()),
      may_interleave_(!settings.pipeline_schedule.given() && !settings.pipeline_cuts.given()),
      may_split_(!settings.batch_split.given() && mesh.size("expert") > 1),
      remats_{*settings.remat},
      zero1s_{*settings.zero1},
      microbatches_{*settings.accumulate} {
  if (!settings.remat.given()) remats_ = {false, true};
  if (!settings.zero1.given() && mesh.size("data") > 1) zero1s_ = {true, false};
  if (settings.accumulate.given()) return;
  // Only cuts into equal microbatches, and only while a rank's share of one shrinks.
  const std::int64_t rows = *settings.batch, shares = mesh.size_of(Batch::default_row_axes);
  const std::int64_t most =
      stages_ > 1 ? std::min<std::int64_t>(rows, 16384 / stages_) : rows;  // Longer is slow to plan.
  microbatches_ = {1};
  for (std::int64_t count = 2; count <= most && rows / microbatches_.back() > shares; ++count) {
    if (rows % count == 0 && ceil_div(rows / count, shares) < ceil_div(rows / microbatches_.back(), shares))
      microbatches_.push_back(count);
  }
}

// Activations grow with a microbatch's rows. Some are buffers that do not, so this errs on the safe side.
std::int64_t Tuning::fewest_microbatches(const Plan& frugal) const {
  const PlannedMemory& memory = frugal.memory;
  const auto spare = static_cast<double>(hardware_.memory_bytes - memory.peak() - memory.reserved);
  const double growth = 1 + spare / static_cast<double>(std::max<std::int64_t>(memory.activations, 1));
  return *std::ranges::find_if(microbatches_, [&](std::int64_t count) {
    return static_cast<double>(count) * growth >= static_cast<double>(microbatches_.back());
  });
}

MemoryChoices Tuning::with(bool remat, bool zero1, std::int64_t accumulate) const {
  return {remat, zero1, accumulate, given_.batch_split, stages_ > 1 ? given_.pipeline_chunks : 1};
}

void Tuning::try_without_stages(const PlanOfChoices& attempt) const {
  const MemoryChoices plain = with(remats_.front(), zero1s_.front(), microbatches_.front());
  if (attempt(plain).memory.fits(hardware_)) {
    attempt(with(plain.remat, zero1s_.back(), plain.accumulate));
    return;
  }
  for (const bool remat : {remats_.back(), remats_.front()}) {
    const Plan frugal = attempt(with(remat, plain.zero1, microbatches_.back()));
    if (!frugal.memory.fits(hardware_)) return;
    attempt(with(remat, plain.zero1, fewest_microbatches(frugal)));
  }
}

// Many microbatches save both memory and idle time. From there, each change is kept if it fits and is faster.
void Tuning::try_with_stages(const PlanOfChoices& attempt) const {
  Plan best = attempt(with(remats_.front(), zero1s_.front(), microbatches_.back()));
  const auto try_change = [&](const std::function<void(MemoryChoices&)>& change) {
    MemoryChoices choices = best.choices.value();
    change(choices);
    Plan plan = attempt(choices);
    if (is_better(plan, best, hardware_)) best = std::move(plan);
  };
  if (best.memory.peak() - best.memory.activations > hardware_.memory_bytes) return;
  if (!best.memory.fits(hardware_)) try_change([&](MemoryChoices& choices) { choices.remat = remats_.back(); });
  if (!best.memory.fits(hardware_)) return;
  if (microbatches_.size() > 1) {
    try_change([&](MemoryChoices& choices) {
      choices.accumulate = microbatches_.end()[-2];
      choices.batch_split |= may_split_;
    });
  }
  if (may_interleave_ && std::int64_t{2} * stages_ <= std::reduce(best.pipeline_cuts.begin(), best.pipeline_cuts.end()))
    try_change([](MemoryChoices& choices) { choices.pipeline_chunks = 2; });
}

Plan Tuning::best(const PlanOfChoices& plan_of) const {
  std::vector<Plan> tried;
  const auto attempt = [&](const MemoryChoices& choices) {
    const auto known = std::ranges::find(tried, choices, &Plan::choices);
    return known != tried.end() ? *known : tried.emplace_back(plan_of(choices));
  };
  stages_ > 1 ? try_with_stages(attempt) : try_without_stages(attempt);
  return std::ranges::min(tried, [&](const Plan& a, const Plan& b) { return is_better(a, b, hardware_); });
}

Plan Tuning::first_that_fits(MemoryChoices choices, const PlanOfChoices& plan_of) const {
  while (true) {
    Plan plan = plan_of(choices);
    const auto more = std::ranges::upper_bound(microbatches_, choices.accumulate);
    if (plan.memory.fits(hardware_)) return plan;
    if (choices.zero1 != zero1s_.front()) {
      choices.zero1 = zero1s_.front();
    } else if (may_interleave_ && choices.pipeline_chunks > 1) {
      choices.pipeline_chunks = 1;
    } else if (more != microbatches_.end()) {
      choices.accumulate = *more;
    } else if (choices.remat != remats_.back()) {
      choices.remat = remats_.back();
    } else {
      return plan;
    }
  }
}

}  // namespace tessera::detail
