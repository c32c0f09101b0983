// The products of all experts, under one schedule.

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "cpu/indices.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/product/bfloat16_units.hpp"
#include "cpu/product/crew.hpp"
#include "cpu/product/region.hpp"
#include "cpu/product/split.hpp"
#include "cpu/streaming.hpp"

namespace tessera::detail::cpu {
namespace product {
namespace {

/// A region of a product. If the product has no depth, the region becomes zeros.
struct Task {
  Product product;
  Region region;

  /// In multiply-adds. Writing the output costs something even at no depth.
  double cost() const {
    return static_cast<double>(region_cost(region.rows.count, region.columns.count)) *
           static_cast<double>(product.depth.count + packing_cost);
  }
};

/// Cuts groups into tasks that shrink as the work runs out: large ones repeat the least packing, and small ones let
/// the threads finish together. `groups` has the costliest first.
std::vector<Task> cut_into_tasks(const std::vector<Task>& groups, double total_cost, int threads) {
  constexpr double parts_of_remainder = 2, parts_of_total = 32;  // For each thread.
  const double least_cost = std::max(least_work_per_thread, total_cost / (parts_of_total * threads));
  std::vector<Task> tasks;
  double remainder = total_cost;
  for (const Task& group : groups) {
    const double most_cost = std::max(least_cost, remainder / (parts_of_remainder * threads));
    const Split split(group.region, static_cast<std::int64_t>(std::ceil(group.cost() / most_cost)));
    for (std::int64_t i = 0; i < split.size(); ++i) tasks.push_back({group.product, split[i]});
    remainder -= group.cost();
  }
  return tasks;
}

/// The tasks depend on the sizes and the number of threads alone, and which thread takes one changes no bit.
void multiply_groups(std::vector<Task> tasks, Varying varying, const Context& context) {
  std::erase_if(tasks, [](const Task& task) { return task.region.rows.count == 0 || task.region.columns.count == 0; });
  // oneDNN takes the groups that suit it one by one, each on all threads.
  std::erase_if(tasks, [varying](const Task& task) {
    return suits_bfloat16_units(task.product, task.region.rows) && has_bfloat16_units() &&
           multiply_with_bfloat16_units(task.product, task.region.rows, varying);
  });
  double total_cost = 0;
  std::int64_t floats = 0;
  for (const Task& task : tasks) total_cost += task.cost();
  const int threads = useful_threads(total_cost, context.threads);
  if (threads > 1) {
    std::ranges::sort(tasks, std::greater(), &Task::cost);
    tasks = cut_into_tasks(tasks, total_cost, threads);
  }
  for (const auto& [product, region] : tasks) {
    floats = std::max(floats, workspace_floats(product.out.dtype, region.rows.count, region.columns.count));
  }
  Crew::run(context, threads, std::ssize(tasks), floats, [&](std::int64_t index, const Worker& worker) {
    multiply_region(tasks[index].product, tasks[index].region, worker);
  });
}

/// The rows of each group.
std::vector<Range> runs_of(bool outer, const View& sizes, std::int64_t rows) {
  require_group_sizes(outer, indices_in(sizes), rows);
  std::vector<Range> runs;
  std::int64_t end = 0;
  for (const std::int32_t size : indices_in(sizes)) {
    runs.push_back({end, size});
    end += size;
  }
  return runs;
}

}  // namespace
}  // namespace product

void run(const kernels::GroupedGemm& kernel, const Context& context) {
  using product::Operand, product::Range;
  const Operand a = Operand::of(kernel.a), out = Operand::of({kernel.out});
  const std::vector<Range> runs = product::runs_of(/*outer=*/false, kernel.sizes, a.rows);
  const Range columns{0, out.columns};
  std::vector<product::Task> groups;
  for (std::int64_t group = 0; group < std::ssize(runs); ++group) {
    if (runs[group].count == 0) continue;
    groups.push_back({{a, Operand::of(kernel.b.at(group)), out}, {runs[group], columns}});
  }
  const Range unused_rows = Range{0, out.rows}.from(runs.empty() ? 0 : runs.back().end());
  groups.push_back({{.out = out, .depth = {}}, {unused_rows, columns}});
  product::multiply_groups(std::move(groups), product::Varying::rows, context);
}

void run(const kernels::GroupedOuterGemm& kernel, const Context& context) {
  using product::Operand, product::Range;
  const Operand a = Operand::of(kernel.a), b = Operand::of(kernel.b);
  const std::vector<Range> runs = product::runs_of(/*outer=*/true, kernel.sizes, b.rows);
  const bool stream = outgrows_caches(kernel.out);
  std::vector<product::Task> groups;
  groups.reserve(runs.size());
  for (std::int64_t group = 0; group < std::ssize(runs); ++group) {
    groups.push_back(
        {{a, b, Operand::of({kernel.out.at(group)}), false, runs[group], stream}, {{0, a.rows}, {0, b.columns}}});
  }
  product::multiply_groups(std::move(groups), product::Varying::depth, context);
}

}  // namespace tessera::detail::cpu
