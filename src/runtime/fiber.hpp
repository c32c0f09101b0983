#pragma once

#include <functional>
#include <memory>

namespace tessera::detail {

/// A function with a stack of its own, which can stop in the middle and go on later.
///
/// It runs on the thread that resumes it. A second thread would not do: OpenMP's team, CUDA's current device and MPI's
/// calls all belong to the rank's one thread.
class Fiber {
 public:
  /// `body` does not start before the first `resume`.
  explicit Fiber(std::function<void()> body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  /// A body that is suspended is unwound, by an exception from its `suspend`.
  ~Fiber();

  /// Whether the body has returned or thrown.
  bool done() const;
  /// Runs the body until it suspends or ends. Throws what the body throws.
  void resume();
  /// Called by the body, to return to the caller of `resume`.
  void suspend();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tessera::detail
