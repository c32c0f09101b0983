#pragma once
// Loops over a context's threads.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>

#include "cpu/context.hpp"
#include "cpu/task_queue.hpp"
#include "runtime/rounding.hpp"

namespace tessera::detail::cpu {

/// About the fewest elements that are worth waking a thread for.
inline constexpr std::int64_t task_elements = 32768;

/// How many items of `elements` each make one task.
constexpr std::int64_t items_per_task(std::int64_t elements) {
  return ceil_div(task_elements, std::max<std::int64_t>(elements, 1));
}

/// Calls `body(task, thread)` for each task, on all of the context's threads or else on the caller's alone.
void run_tasks(const Context& context, bool in_parallel, std::int64_t tasks, TaskQueue::Shares shares,
               const std::function<void(std::int64_t task, int thread)>& body);

/// Calls `body(first, count, thread)` on consecutive ranges of `step` items. The ranges do not depend on the number of
/// threads, so neither does a result that is summed range by range.
template <class Body>
void for_each_range(const Context& context, std::int64_t items, std::int64_t step, const Body& body) {
  const auto one_range = [&](std::int64_t task, int thread) {
    body(task * step, std::min(step, items - task * step), thread);
  };
  run_tasks(context, true, ceil_div(items, step), TaskQueue::Shares::consecutive, std::cref(one_range));
}

/// Calls `body(item, thread)` for items of about `elements` each.
template <class Body>
void for_each_item(const Context& context, std::int64_t items, std::int64_t elements, const Body& body) {
  for_each_range(context, items, items_per_task(elements), [&](std::int64_t first, std::int64_t count, int thread) {
    for (std::int64_t item = first; item < first + count; ++item) body(item, thread);
  });
}

/// Calls `body(task, thread)` for tasks of unequal cost. They are handed out in order, so put the costly ones first.
template <class Body>
void for_each_uneven_task(const Context& context, int useful_threads, std::int64_t tasks, const Body& body) {
  run_tasks(context, useful_threads > 1, tasks, TaskQueue::Shares::alternating, std::cref(body));
}

/// Unset floats for each thread, on separate cache lines.
class ThreadScratch {
 public:
  ThreadScratch(const Context& context, std::int64_t floats)
      : stride_(round_up(floats, 16)), memory_(context.scratch<float>(stride_ * context.threads)) {}

  float* of(int thread) const { return memory_.get() + thread * stride_; }

 private:
  std::int64_t stride_;
  std::shared_ptr<float> memory_;
};

}  // namespace tessera::detail::cpu
