#include "comm/mpi/open_mpi.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "comm/mpi/waiting.hpp"
#include "runtime/environment.hpp"

namespace tessera::detail::mpi {
namespace {

// Open MPI's callback has no argument, and runs on every thread that polls.
thread_local const std::atomic<bool>* own_rank_waits = nullptr;
thread_local unsigned polls = 0;

int rest() {
  constexpr unsigned polls_in_a_row = 4;  // Each takes one fragment from a socket.
  if (own_rank_waits == nullptr) return 0;
  if (*own_rank_waits) {
    std::this_thread::yield();
  } else if (++polls % polls_in_a_row == 0) {
    std::this_thread::sleep_for(background_pause);
  }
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
  own_rank_waits = &rank_waits;
}

}  // namespace tessera::detail::mpi
