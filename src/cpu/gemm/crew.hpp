#pragma once
// The threads of one GEMM, with work sharing. Cores differ in speed from moment to moment, as when a neighbour shares
// one, so equal parts do not end together. A thread that runs out of tasks is given the end of another's.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "cpu/gemm/paths.hpp"
#include "cpu/thread_pool.hpp"

namespace tessera::detail::cpu::gemm {

class Crew {
 public:
  /// `next` is the task that this worker will probably get afterwards, and may lie past the last.
  using Body = std::function<void(std::int64_t task, std::int64_t next, const Worker& worker)>;
  using Offer = std::function<void(const Worker& worker)>;

  /// Hands out tasks in order, so put the costly ones first. Each worker has `workspace_floats`, and waits for an
  /// offer as long as its `patience`.
  static void run(const Context& context, int threads, std::int64_t tasks, std::int64_t workspace_floats,
                  const Body& body, std::chrono::microseconds patience = brief_wait);

  bool has_idle() const { return idle_.load(std::memory_order_relaxed) > 0; }
  /// Gives work to an idle thread. Returns false if none is idle any more.
  bool hand_over(Offer offer);
  int hand_overs() const { return hand_overs_; }

 private:
  void help(const Worker& worker, std::chrono::microseconds patience);

  std::atomic<int> busy_ = 0;
  std::atomic<int> idle_ = 0;  // Idle threads, less those that an offer is waiting for.
  std::atomic<int> offered_ = 0;
  std::atomic<int> hand_overs_ = 0;
  std::mutex mutex_;
  std::vector<Offer> offers_;
};

/// How many of a block's `columns` to keep, so that an idle thread gets about half of what is left. `done` of them are
/// finished for the first of `chunks` parts of k.
constexpr std::int64_t columns_to_keep(std::int64_t columns, std::int64_t done, std::int64_t chunks) {
  return round_up(std::max(done + 1, (columns + done / chunks) / 2), column_step);
}

}  // namespace tessera::detail::cpu::gemm
