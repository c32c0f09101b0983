#include "cpu/parallel.hpp"

namespace tessera::detail::cpu {

void run_tasks(const Context& context, bool in_parallel, std::int64_t tasks, TaskQueue::Shares shares,
               const std::function<void(std::int64_t task, int thread)>& body) {
  if (!in_parallel || context.threads == 1 || tasks <= 1) {
    for (std::int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  TaskQueue queue(tasks, context.threads, shares);
  context.thread_pool->run([&](int thread) { queue.drain(thread, [&](std::int64_t task) { body(task, thread); }); });
}

}  // namespace tessera::detail::cpu
