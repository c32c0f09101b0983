#include "plan/search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "plan/extrapolation.hpp"

namespace tessera {
namespace {

/// Adds each way to spread `devices` over `free_axes`.
void spread_over(const Axes& free_axes, int devices, const Mesh& so_far, std::vector<Mesh>& meshes) {
  if (devices == 1) return meshes.push_back(so_far);
  if (free_axes.empty()) return;
  for (int size = devices; size >= 1; --size) {
    if (devices % size != 0) continue;
    spread_over(free_axes - Axes{free_axes[0]}, devices / size, so_far.with_size(free_axes[0], size), meshes);
  }
}

}  // namespace

std::vector<Plan> detail::plan_each(const std::vector<Mesh>& meshes, const PlanOfMesh& plan_of, int threads,
                                    const std::function<void(std::int64_t)>& on_planned) {
  std::vector<std::optional<Plan>> found(meshes.size());
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::int64_t done = 0;
  std::exception_ptr failure;
  const auto plan_some = [&] {
    try {
      for (std::size_t i = next++; i < meshes.size(); i = next++) {
        try {
          found[i].emplace(plan_of(meshes[i])).tensors = std::vector<PlannedTensor>();
        } catch (const LayoutError&) {
          found[i].reset();
        }
        const std::lock_guard lock(mutex);
        if (on_planned) on_planned(++done);
      }
    } catch (...) {
      const std::lock_guard lock(mutex);
      failure = std::current_exception();
      next = meshes.size();
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int i = 1; i < std::min<std::int64_t>(threads, std::ssize(meshes)); ++i) helpers.emplace_back(plan_some);
    plan_some();
  }
  if (failure) std::rethrow_exception(failure);

  std::vector<Plan> plans;
  for (std::optional<Plan>& plan : found) {
    if (plan) plans.push_back(*std::move(plan));
  }
  return plans;
}

bool detail::is_better(const Plan& a, const Plan& b, const Hardware& hardware) {
  const auto key = [&](const Plan& plan) {
    return std::pair(std::max(plan.memory.peak() + plan.memory.reserved, hardware.memory_bytes), plan.seconds);
  };
  return key(a) < key(b);
}

std::vector<Plan> detail::ranked_and_confirmed(std::vector<Plan> plans, const std::function<Plan(const Plan&)>& in_full,
                                               const Hardware& hardware, const SearchOptions& options) {
  while (true) {
    std::ranges::stable_sort(plans, [&](const Plan& a, const Plan& b) { return is_better(a, b, hardware); });
    std::vector<Mesh> unconfirmed;
    for (std::int64_t i = 0; i < std::min(options.confirmed, std::ssize(plans)); ++i) {
      if (plans[i].extrapolated) unconfirmed.push_back(plans[i].mesh);
    }
    if (unconfirmed.empty()) return plans;
    std::vector<Plan> confirmed = plan_each(
        unconfirmed, [&](const Mesh& mesh) { return in_full(*std::ranges::find(plans, mesh, &Plan::mesh)); },
        options.threads);
    std::erase_if(plans, [&](const Plan& plan) { return std::ranges::count(unconfirmed, plan.mesh) > 0; });
    std::ranges::move(confirmed, std::back_inserter(plans));
  }
}

std::vector<Mesh> meshes_of(int devices, const Mesh& fixed) {
  const Mesh checked{{"data", devices}};
  if (checked.size() % fixed.size() != 0)
    throw InputError(fmt::format("{} devices are no multiple of the mesh {}", devices, to_string(fixed)));
  std::vector<Mesh> meshes;
  spread_over(Mesh::standard_axes - fixed.active_axes(), devices / fixed.size(), fixed, meshes);
  return meshes;
}

std::vector<Plan> rank_meshes(const std::vector<Mesh>& meshes, const Training& training, const Hardware& hardware,
                              const SearchOptions& options) {
  const auto in_full = [&](const Mesh& mesh) { return plan_training(mesh, training, hardware); };
  const auto at_first = [&](const Mesh& mesh) {
    const std::optional<ShortVersions>& versions = options.short_versions;
    if (!versions) return in_full(mesh);
    return detail::extrapolate(plan_training(mesh, versions->shorter, hardware),
                               plan_training(mesh, versions->longer, hardware), versions->repeats);
  };
  return detail::ranked_and_confirmed(
      detail::plan_each(meshes, at_first, options.threads, options.on_planned),
      [&](const Plan& guess) { return in_full(guess.mesh); }, hardware, options);
}

}  // namespace tessera
