#include "cpu/gemm/crew.hpp"

namespace tessera::detail::cpu::gemm {

void Crew::run(const Context& context, int threads, std::int64_t tasks, std::int64_t workspace_floats, const Body& body,
               std::chrono::microseconds patience) {
  const ThreadScratch workspace(context, workspace_floats);
  if (threads == 1) {
    for (std::int64_t task = 0; task < tasks; ++task) body(task, task + 1, {workspace.of(0), context.units});
    return;
  }
  Crew crew;
  TaskQueue queue(tasks, context.threads, TaskQueue::Shares::alternating);
  context.thread_pool->run([&](int thread) {
    const Worker worker{workspace.of(thread), context.units, &crew};
    ++crew.busy_;
    queue.drain(thread, [&](std::int64_t task) { body(task, queue.after(task), worker); });
    crew.help(worker, patience);
  });
}

bool Crew::hand_over(Offer offer) {
  const std::lock_guard lock(mutex_);
  if (idle_ == 0) return false;
  offers_.push_back(std::move(offer));
  --idle_;
  ++offered_;
  ++hand_overs_;
  return true;
}

// Whoever makes an offer comes here afterwards, so none is left over.
void Crew::help(const Worker& worker, std::chrono::microseconds patience) {
  while (true) {
    ++idle_;
    --busy_;
    poll_briefly([this] { return offered_ > 0 || busy_ == 0; }, patience);
    std::unique_lock lock(mutex_);
    if (offers_.empty()) {
      --idle_;
      return;
    }
    const Offer offer = std::move(offers_.back());
    offers_.pop_back();
    ++busy_;
    --offered_;
    lock.unlock();
    offer(worker);
  }
}

}  // namespace tessera::detail::cpu::gemm
