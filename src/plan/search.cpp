// Chooses among meshes.

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "tessera/plan/plan.hpp"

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

std::vector<Mesh> meshes_of(int devices, const Mesh& fixed) {
  const Mesh checked{{"data", devices}};
  if (checked.size() % fixed.size() != 0)
    throw InputError(fmt::format("{} devices are no multiple of the mesh {}", devices, to_string(fixed)));
  std::vector<Mesh> meshes;
  spread_over(Mesh::standard_axes - fixed.active_axes(), devices / fixed.size(), fixed, meshes);
  return meshes;
}

std::vector<Plan> rank_meshes(const std::vector<Mesh>& meshes, const Training& training, const Hardware& hardware,
                              int threads, const std::function<void(std::int64_t)>& on_planned) {
  std::vector<std::optional<Plan>> found(meshes.size());
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::int64_t done = 0;
  std::exception_ptr failure;
  const auto plan_some = [&] {
    try {
      for (std::size_t i = next++; i < meshes.size(); i = next++) {
        try {
          found[i].emplace(plan_training(meshes[i], training, hardware)).tensors = std::vector<PlannedTensor>();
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
  std::ranges::stable_sort(plans, {}, [&](const Plan& plan) {
    return std::pair(std::max(plan.memory.peak(), hardware.memory_bytes), plan.seconds);
  });
  return plans;
}

}  // namespace tessera
