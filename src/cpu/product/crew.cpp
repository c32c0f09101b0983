#include "cpu/product/crew.hpp"

#include <hwy/cache_control.h>

#include <thread>

namespace tessera::detail::cpu::product {

void Crew::run(const Context& context, int threads, std::int64_t tasks, std::int64_t workspace_floats,
               const Body& body) {
  const ThreadScratch workspace(context, workspace_floats);
  if (threads == 1) {
    for (std::int64_t task = 0; task < tasks; ++task) body(task, {workspace.of(0)});
    return;
  }
  Crew crew;
  crew.offers_.resize(context.threads);
  // All of the context's threads start, since OpenMP is slow to change the size of its team.
#pragma omp parallel num_threads(context.threads)
  {
    const Worker worker{workspace.of(omp_get_thread_num()), &crew};
#pragma omp for schedule(dynamic) nowait
    for (std::int64_t task = 0; task < tasks; ++task) body(task, worker);
    crew.help(worker);
  }
}

bool Crew::hand_over(const Work& work) {
  const std::lock_guard lock(mutex_);
  if (idle_ == 0) return false;
  --idle_;
  offers_[offered_++] = work;
  return true;
}

void Crew::help(const Worker& worker) {
  constexpr int spins_before_yielding = 256;
  ++idle_;
  for (int spins = 0; idle_ < omp_get_num_threads();) {
    if (offered_ > 0) {
      std::unique_lock lock(mutex_);
      if (offered_ == 0) continue;
      const Work work = offers_[--offered_];
      lock.unlock();
      multiply_packed(work, worker);
      ++idle_;
    } else if (spins < spins_before_yielding) {
      ++spins;
      hwy::Pause();
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace tessera::detail::cpu::product
