#pragma once
// The threads of one product. Cores differ in speed from moment to moment, as when a neighbour shares one, so equal
// parts do not end together. A thread that runs out of tasks is therefore given the end of another's.

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "cpu/product/paths.hpp"

namespace tessera::detail::cpu::product {

class Crew {
 public:
  using Body = std::function<void(std::int64_t task, const Worker& worker)>;

  /// Hands out tasks in order, so put the costly ones first. Each worker has `workspace_floats`.
  static void run(const Context& context, int threads, std::int64_t tasks, std::int64_t workspace_floats,
                  const Body& body);

  bool has_idle() const { return idle_.load(std::memory_order_relaxed) > 0; }
  /// Returns false if no thread is idle any more.
  bool hand_over(const Work& work);

 private:
  void help(const Worker& worker);

  std::atomic<int> idle_ = 0;
  std::atomic<int> offered_ = 0;
  std::mutex mutex_;
  std::vector<Work> offers_;
};

}  // namespace tessera::detail::cpu::product
