#include "plan/climb.hpp"

#include <algorithm>
#include <utility>

namespace tessera::detail {
namespace {

bool is_prime(int number) {
  for (int divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number > 1;
}

bool are_neighbours(const Mesh& a, const Mesh& b) {
  int changed = 0;
  for (const Name& axis : Axes{Mesh::stage_axis} | Mesh::standard_axes) {
    const int less = std::min(a.size(axis), b.size(axis)), more = std::max(a.size(axis), b.size(axis));
    if (less != more && (++changed > 2 || more % less != 0 || !is_prime(more / less))) return false;
  }
  return true;
}

/// Most good meshes split neither the heads nor the length, so the sample is of those that do so least.
std::vector<Mesh> take_sample(std::vector<Mesh>& meshes) {
  constexpr std::size_t sample_size = 16;
  const auto splits = [](const Mesh& mesh) { return mesh.size_of({"context", "tensor"}); };
  std::ranges::stable_sort(meshes, {}, splits);
  const std::size_t pool_size = std::max<std::size_t>(4 * sample_size, std::ranges::count(meshes, 1, splits));
  std::vector<Mesh> sample;
  for (std::size_t i = 0; i < sample_size && i * pool_size / sample_size < meshes.size() + i; ++i) {
    const auto place = meshes.begin() + static_cast<std::ptrdiff_t>(i * pool_size / sample_size - i);
    sample.push_back(*place);
    meshes.erase(place);
  }
  return sample;
}

}  // namespace

std::vector<Plan> climb(std::vector<Mesh> meshes, const PlanOfMesh& plan_of, const Hardware& hardware,
                        const SearchOptions& options) {
  constexpr std::size_t starting_points = 3;
  std::vector<Plan> plans;
  while (!meshes.empty() && std::ssize(plans) < most_meshes_planned) {
    std::vector<Mesh> next = plans.empty() ? take_sample(meshes) : std::vector<Mesh>();
    for (std::size_t i = 0; next.empty() && i < std::min(starting_points, plans.size()); ++i) {
      const auto near =
          std::ranges::stable_partition(meshes, [&](const Mesh& mesh) { return !are_neighbours(mesh, plans[i].mesh); });
      next.assign(near.begin(), near.end());
      meshes.erase(near.begin(), near.end());
    }
    if (next.empty()) break;
    std::ranges::move(plan_each(next, plan_of, options.threads), std::back_inserter(plans));
    std::ranges::stable_sort(plans, [&](const Plan& a, const Plan& b) { return is_better(a, b, hardware); });
    if (options.on_planned) options.on_planned(std::min(std::ssize(plans), most_meshes_planned));
  }
  return plans;
}

}  // namespace tessera::detail
