#pragma once

#include <deque>
#include <functional>
#include <future>
#include <utility>

namespace tessera::detail {

/// Runs jobs on several threads. Each returns what to do with its result, and the caller's thread does those in order.
class OrderedWork {
 public:
  using Sequel = std::function<void()>;

  explicit OrderedWork(int threads) : threads_(threads) {}

  /// It may first do the sequels of earlier jobs, and throw what they or those jobs threw.
  void add(std::function<Sequel()> job) {
    finish_all_but(threads_ - 1);
    jobs_.push_back(std::async(threads_ > 1 ? std::launch::async : std::launch::deferred, std::move(job)));
  }

  /// Runs `produce`, which adds jobs, and finishes them. If it throws, an earlier job's error goes before its own.
  void run(const std::function<void()>& produce) {
    try {
      produce();
    } catch (...) {
      finish_all_but(0);
      throw;
    }
    finish_all_but(0);
  }

 private:
  void finish_all_but(int left) {
    try {
      for (; std::ssize(jobs_) > left; jobs_.pop_front()) jobs_.front().get()();
    } catch (...) {
      jobs_.clear();
      throw;
    }
  }

  int threads_;
  std::deque<std::future<Sequel>> jobs_;
};

}  // namespace tessera::detail
