#include "cpu/thread_pool.hpp"

#include <utility>

#include "cpu/cores.hpp"

namespace tessera::detail::cpu {

void ThreadPool::Signal::await(const std::function<bool()>& done) {
  if (poll_briefly(done)) return;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, done);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  mutex_.lock();  // A sleeper that has counted itself is then waiting.
  mutex_.unlock();
  changed_.notify_all();
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  opened_.notify();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(const Job& job) {
  for (auto thread = static_cast<int>(helpers_.size()) + 1; thread < threads_; ++thread) {
    helpers_.emplace_back(&ThreadPool::serve, this, thread);
  }
  job_ = &job;
  open_job_ = ++jobs_;
  opened_.notify();
  work(0);
  open_job_ = 0;
  emptied_.await([this] { return inside_ == 0; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::serve(int thread) {
  use_all_openmp_places();
  std::uint64_t finished = 0;
  const auto is_new = [&finished](std::uint64_t job) { return job != 0 && job != finished; };
  while (true) {
    opened_.await([&] { return is_new(open_job_) || stopping_; });
    if (stopping_) return;
    // Entering comes first, so that a job which is still open afterwards cannot end without this thread.
    ++inside_;
    if (const std::uint64_t job = open_job_; is_new(job)) {
      finished = job;
      work(thread);
    }
    if (--inside_ == 0) emptied_.notify();
  }
}

void ThreadPool::work(int thread) {
  try {
    (*job_)(thread);
  } catch (...) {
    const std::lock_guard lock(failure_mutex_);
    failure_ = std::current_exception();
  }
}

}  // namespace tessera::detail::cpu
