#include "comm/mpi/open_mpi.hpp"

#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "runtime/environment.hpp"

namespace tessera::detail::mpi {
namespace {

using namespace std::chrono_literals;

/// When a thread inside one of MPI's blocking calls sleeps. Each wake-up takes a core from a rank, so the thread
/// empties the sockets whenever it is awake. MPI does not say whether a poll found anything, but one that copies data
/// is slow.
class PollRhythm {
 public:
  explicit PollRhythm(const std::atomic<bool>& rank_waits) : rank_waits_(&rank_waits) {}

  void after_poll() {
    const Clock::time_point now = Clock::now();
    const bool found_data = now - poll_start_ > longest_empty_poll;
    if (found_data) last_data_ = now;
    empty_polls_ = found_data ? 0 : empty_polls_ + 1;
    if (*rank_waits_) {
      now - last_data_ < longest_spin ? std::this_thread::yield() : std::this_thread::sleep_for(longest_spin);
    } else if (empty_polls_ >= 2 || ++polls_ == most_polls_in_a_row) {
      std::this_thread::sleep_for(pause_beside_rank);
      polls_ = empty_polls_ = 0;
    }
    poll_start_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr auto longest_empty_poll = 20us;
  static constexpr auto longest_spin = 100us;        // Longer than a hop between a cluster's hosts.
  static constexpr auto pause_beside_rank = 1500us;  // Sockets buffer that long.
  static constexpr int most_polls_in_a_row = 16;     // With very many sockets, empty polls are slow too.

  const std::atomic<bool>* rank_waits_;
  Clock::time_point poll_start_, last_data_;
  int polls_ = 0, empty_polls_ = 0;
};

// Open MPI's callback has no argument, and runs on every thread that polls.
thread_local std::optional<PollRhythm> own_rhythm;

int rest() {
  if (own_rhythm) own_rhythm->after_poll();
  return 0;
}

}  // namespace

// MPI_T cannot do this: the switch that makes the choices count is read only at the start.
RingsByDefault::RingsByDefault() {
  constexpr const char* has_choices = "OMPI_MCA_coll_tuned_use_dynamic_rules";
  if (process_environment(has_choices)) return;
  for (const auto& [name, value] : {std::pair{has_choices, "1"},
                                    {"OMPI_MCA_coll_tuned_allreduce_algorithm", "ring"},
                                    {"OMPI_MCA_coll_tuned_allgatherv_algorithm", "ring"},
                                    {"OMPI_MCA_coll_tuned_reduce_scatter_algorithm", "ring"}}) {
    if (!process_environment(name) && ::setenv(name, value, 0) == 0) set_.push_back(name);
  }
}

RingsByDefault::~RingsByDefault() {
  for (const char* name : set_) ::unsetenv(name);
}

void rest_between_polls(const std::atomic<bool>& rank_waits) {
  // MPI itself has no way to wait without spinning. Open MPI 4 and 5 export this for their own components.
  static std::once_flag registered;
  std::call_once(registered, [] {
    if (void* found = ::dlsym(RTLD_DEFAULT, "opal_progress_register"))
      reinterpret_cast<int (*)(int (*)())>(found)(rest);
  });
  own_rhythm.emplace(rank_waits);
}

}  // namespace tessera::detail::mpi
