#pragma once
// A CPU device's threads.
//
// The caller works on every job itself, and waits only for the helpers that joined in. So a helper that the system has
// set aside, as on a busy machine, delays nothing. An OpenMP team would wait for it at the end of every loop.

#include <hwy/cache_control.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tessera::detail::cpu {

/// Longer than the usual gap between two kernels.
inline constexpr std::chrono::microseconds brief_wait{300};

/// Polls `done` for a short while, and returns whether it came true. It offers the core to other programs meanwhile.
template <class Condition>
bool poll_briefly(const Condition& done, std::chrono::microseconds patience = brief_wait) {
  constexpr int polls_before_yielding = 128;
  for (int poll = 0; poll < polls_before_yielding; ++poll) {
    if (done()) return true;
    hwy::Pause();
  }
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

class ThreadPool {
 public:
  using Job = std::function<void(int thread)>;

  /// `threads` counts the caller. The helpers start with the first job.
  explicit ThreadPool(int threads) : threads_(threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Calls `job(0)` here, and `job(i)` on each helper that comes before that returns. So any one call must be able to
  /// do all of the work. Rethrows an exception of any of them.
  void run(const Job& job);

 private:
  /// Where threads sleep once polling has gone on too long.
  class Signal {
   public:
    void await(const std::function<bool()>& done);
    void notify();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void serve(int thread);
  void work(int thread);

  int threads_;
  std::vector<std::thread> helpers_;
  Signal opened_, emptied_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  alignas(64) std::atomic<std::uint64_t> open_job_ = 0;  // Its number, or 0 between jobs.
  std::atomic<bool> stopping_ = false;
  std::uint64_t jobs_ = 0;
  const Job* job_ = nullptr;
  std::atomic<int> inside_ = 0;  // Helpers.
};

}  // namespace tessera::detail::cpu
