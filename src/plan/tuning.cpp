#include "plan/tuning.hpp"

#include <algorithm>

#include "plan/search.hpp"
#include "runtime/rounding.hpp"
#include "tessera/models/batch.hpp"

namespace tessera::detail {

Tuning::Tuning(const TrainSettings& settings, const Mesh& mesh, const Hardware& hardware)
    : hardware_(hardware), remats_{*settings.remat}, zero1s_{*settings.zero1}, microbatches_{*settings.accumulate} {
  if (!settings.remat.given()) remats_ = {false, true};
  if (!settings.zero1.given() && mesh.size("data") > 1) zero1s_ = {true, false};
  if (settings.accumulate.given()) return;
  // Only cuts into equal microbatches, and only while a rank's share of one shrinks.
  const std::int64_t rows = *settings.batch, shares = mesh.size_of(Batch::default_row_axes);
  microbatches_ = {1};
  for (std::int64_t count = 2; count <= rows && rows / microbatches_.back() > shares; ++count) {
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

Plan Tuning::best(const PlanOfChoices& plan_of) const {
  std::vector<Plan> tried;
  const auto attempt = [&](const MemoryChoices& choices) {
    const auto known = std::ranges::find(tried, choices, &Plan::choices);
    return known != tried.end() ? *known : tried.emplace_back(plan_of(choices));
  };
  const MemoryChoices plain{remats_.front(), zero1s_.front(), microbatches_.front()};
  if (attempt(plain).memory.fits(hardware_)) {
    attempt({plain.remat, zero1s_.back(), plain.accumulate});
  } else {
    for (const bool remat : {remats_.back(), remats_.front()}) {
      const Plan frugal = attempt({remat, plain.zero1, microbatches_.back()});
      if (!frugal.memory.fits(hardware_)) break;
      attempt({remat, plain.zero1, fewest_microbatches(frugal)});
    }
  }
  return std::ranges::min(tried, [&](const Plan& a, const Plan& b) { return is_better(a, b, hardware_); });
}

Plan Tuning::first_that_fits(MemoryChoices choices, const PlanOfChoices& plan_of) const {
  while (true) {
    Plan plan = plan_of(choices);
    const auto more = std::ranges::upper_bound(microbatches_, choices.accumulate);
    if (plan.memory.fits(hardware_)) return plan;
    if (choices.zero1 != zero1s_.front()) {
      choices.zero1 = zero1s_.front();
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
