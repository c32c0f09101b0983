#include "tessera/models/batch_split.hpp"

#include <utility>

#include "runtime/fiber.hpp"

namespace tessera {
namespace {

/// Takes the schedule's hooks off the passes again, and leaves the tape as it was found.
class TurnsInProgress {
 public:
  TurnsInProgress(bool& recording, const std::array<Pass*, 2>& passes)
      : recording_(recording), was_recording_(recording), passes_(passes) {}
  TurnsInProgress(const TurnsInProgress&) = delete;
  TurnsInProgress& operator=(const TurnsInProgress&) = delete;
  ~TurnsInProgress() {
    recording_ = was_recording_;
    for (Pass* pass : passes_) pass->yield = nullptr;
  }

 private:
  bool& recording_;
  bool was_recording_;
  std::array<Pass*, 2> passes_;
};

}  // namespace

// The second half runs on a stack of its own, so that layers stay plain functions and know nothing of the schedule.
void run_in_turns(Rank& rank, const std::array<Pass*, 2>& passes, const std::function<void(std::size_t)>& work) {
  bool& recording = rank.tape().recording;
  const TurnsInProgress turns(recording, passes);
  detail::Fiber second([&work] { work(1); });

  // A half may hand over from within `NoGradients`, which must not reach the other.
  bool other_recording = recording;
  const auto run_second = [&] {
    if (second.done()) return;
    std::swap(recording, other_recording);
    second.resume();
    std::swap(recording, other_recording);
  };
  passes[0]->yield = run_second;
  passes[1]->yield = [&second] { second.suspend(); };
  work(0);
  while (!second.done()) run_second();
}

}  // namespace tessera
