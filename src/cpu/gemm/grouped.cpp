// Grouped GEMM: the products of all experts, under one schedule.

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "cpu/gemm/block.hpp"
#include "cpu/indices.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/streaming.hpp"

namespace tessera::detail::cpu {
namespace gemm {
namespace {

/// A block's cost in multiply-adds. Writing the output costs something even for an empty k, where it becomes zeros.
double cost_of(const Block& block) {
  return static_cast<double>(region_cost(block.region.rows.count, block.region.columns.count)) *
         static_cast<double>(block.depth() + packing_cost);
}

/// Cuts groups into tasks that shrink as the work runs out: large ones repeat the least packing, and small ones let
/// the threads finish together. `groups` has the costliest first.
std::vector<Block> cut_into_tasks(const std::vector<Block>& groups, double total_cost, int threads) {
  constexpr double parts_of_remainder = 2, parts_of_total = 32;  // For each thread.
  const double least_cost = std::max(least_work_per_thread, total_cost / (parts_of_total * threads));
  std::vector<Block> tasks;
  double remainder = total_cost;
  for (const Block& group : groups) {
    const double most_cost = std::max(least_cost, remainder / (parts_of_remainder * threads));
    const Split split(group.region, static_cast<std::int64_t>(std::ceil(cost_of(group) / most_cost)));
    for (std::int64_t i = 0; i < split.size(); ++i) tasks.push_back({group.terms, split[i]});
    remainder -= cost_of(group);
  }
  return tasks;
}

/// The tasks depend only on the sizes and the number of threads, so the result is the same whichever thread takes one.
void multiply_groups(std::vector<Block> tasks, const Context& context) {
  std::erase_if(tasks, [](const Block& task) { return task.region.rows.count == 0 || task.region.columns.count == 0; });
  double total_cost = 0;
  for (const Block& task : tasks) total_cost += cost_of(task);
  const int threads = useful_threads(total_cost, context.threads);
  if (threads > 1) {
    std::ranges::stable_sort(tasks, std::greater(), cost_of);
    tasks = cut_into_tasks(tasks, total_cost, threads);
  }
  multiply_blocks(tasks, threads, context);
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

/// An expert's product, and the region of the output that it fills.
struct GroupProduct {
  Product product;
  Region region;
};

/// The group after the last stands for the rows that no group has, which become zeros.
std::vector<GroupProduct> groups_of(const kernels::GroupedGemm& kernel) {
  const Operand a = Operand::of(kernel.a), out = Operand::of({kernel.out});
  std::vector<GroupProduct> groups;
  std::int64_t end = 0;
  for (const Range rows : runs_of(/*outer=*/false, kernel.sizes, a.rows)) {
    const Operand b = Operand::of(kernel.b.at(std::ssize(groups)));
    groups.push_back({{.a = a, .b = b, .out = out, .grouped = true}, {rows, {0, out.columns}}});
    end = rows.end();
  }
  groups.push_back({{.out = out, .depth = {}}, {Range{0, out.rows}.from(end), {0, out.columns}}});
  return groups;
}

std::vector<GroupProduct> groups_of(const kernels::TransposedGroupedGemm& kernel) {
  const Operand a = Operand::of(kernel.a), b = Operand::of(kernel.b);
  const bool stream = outgrows_caches(kernel.out);
  std::vector<GroupProduct> groups;
  for (const Range depth : runs_of(/*outer=*/true, kernel.sizes, b.rows)) {
    const Operand out = Operand::of({kernel.out.at(std::ssize(groups))});
    groups.push_back({{a, b, out, false, depth, stream, true}, {{0, a.rows}, {0, b.columns}}});
  }
  return groups;
}

template <class Kernel>
void multiply_merged_groups(const kernels::Merged<Kernel>& kernel, const Context& context) {
  std::vector<std::vector<GroupProduct>> parts;
  for (const Kernel& part : kernel.parts) parts.push_back(groups_of(part));
  std::vector<Product> products;
  products.reserve(parts.size() * parts[0].size());
  std::vector<Block> blocks;
  for (std::size_t group = 0; group < parts[0].size(); ++group) {
    for (std::size_t part = 0; part < parts.size(); ++part) {
      const Product& added = products.emplace_back(parts[part][group].product);
      if (kernel.summed && part > 0) continue;
      blocks.push_back({{&added, kernel.summed ? parts.size() : 1}, parts[part][group].region});
    }
  }
  multiply_groups(std::move(blocks), context);
}

}  // namespace
}  // namespace gemm

void run(const kernels::Merged<kernels::GroupedGemm>& kernel, const Context& context) {
  gemm::multiply_merged_groups(kernel, context);
}

void run(const kernels::Merged<kernels::TransposedGroupedGemm>& kernel, const Context& context) {
  gemm::multiply_merged_groups(kernel, context);
}

void run(const kernels::GroupedGemm& kernel, const Context& context) {
  run(kernels::Merged<kernels::GroupedGemm>{{&kernel, 1}}, context);
}

void run(const kernels::TransposedGroupedGemm& kernel, const Context& context) {
  run(kernels::Merged<kernels::TransposedGroupedGemm>{{&kernel, 1}}, context);
}

}  // namespace tessera::detail::cpu
