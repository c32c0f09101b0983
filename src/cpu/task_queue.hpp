#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "runtime/rounding.hpp"

namespace tessera::detail::cpu {

/// Hands out numbered tasks. Each thread has a share, and goes on to the others' shares when its own is done.
class TaskQueue {
 public:
  enum class Shares : std::uint8_t {
    consecutive,  ///< For tasks that go through memory in order.
    alternating,  ///< For tasks that are sorted by cost.
  };

  TaskQueue(std::int64_t tasks, int threads, Shares shares)
      : tasks_(tasks),
        share_length_(ceil_div(tasks, threads)),
        between_shares_(shares == Shares::consecutive ? share_length_ : 1),
        within_share_(shares == Shares::consecutive ? 1 : threads),
        taken_(threads) {}

  /// Calls `body(task)` until none is left.
  template <class Body>
  void drain(int thread, const Body& body) {
    for (std::int64_t turn = 0; turn < std::ssize(taken_); ++turn) {
      const std::int64_t share = (thread + turn) % std::ssize(taken_);
      std::atomic<std::int64_t>& taken = taken_[share].count;
      while (taken.load(std::memory_order_relaxed) < share_length_) {
        const std::int64_t place = taken.fetch_add(1, std::memory_order_relaxed);
        const std::int64_t task = share * between_shares_ + place * within_share_;
        if (place < share_length_ && task < tasks_) body(task);
      }
    }
  }

  /// The task that a thread will probably get after this one. It may lie past the last.
  std::int64_t after(std::int64_t task) const { return task + within_share_; }

 private:
  struct alignas(64) Counter {
    std::atomic<std::int64_t> count = 0;
  };

  std::int64_t tasks_, share_length_, between_shares_, within_share_;
  std::vector<Counter> taken_;
};

}  // namespace tessera::detail::cpu
