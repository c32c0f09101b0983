// Run by mpirun on four processes: rank 1 stops or is killed, at the moment that the arguments name.

#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <exception>
#include <fstream>
#include <string>
#include <string_view>
#include <thread>

#include "tessera/runtime/launch.hpp"

namespace {

std::atomic<int> signal_inside_sum = 0;

/// Returns once a process has stopped or died.
void await_halt(int process) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    std::string id;
    std::string name;
    char state = 0;
    std::ifstream status("/proc/" + std::to_string(process) + "/stat");
    if (!(status >> id >> name >> state) || state == 'T' || state == 'Z') return;
  }
}

}  // namespace

// MPI lets a program stand in front of its functions.
extern "C" int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm group) {
  if (signal_inside_sum != 0) std::raise(signal_inside_sum);
  return PMPI_Allreduce(in, out, count, type, op, group);
}

int main(int argc, char** argv) {
  using namespace tessera;
  if (argc != 3 && argc != 4) {
    std::fputs("usage: lost-rank stop|kill before|during|inside|after [DEADLINE]\n", stderr);
    return 2;
  }
  const int fate = std::string_view(argv[1]) == "stop" ? SIGSTOP : SIGKILL;
  const auto reach = [&](const Rank& rank, std::string_view moment) {
    if (rank.index() == 1 && moment == argv[2]) std::raise(fate);
  };
  try {
    launch({{"data", 4}}, {.threads = 1, .deadline = Deadline(argc == 4 ? std::stod(argv[3]) : 2)}, [&](Rank& rank) {
      const Array ones = rank.device().full(DType::float32, {100'000}, 1);
      const std::int32_t own_id = getpid();
      const Array ids = rank.communicator().all_gather(Array::borrow(&own_id, {1}), {"data"}).wait();
      reach(rank, "before");
      if (rank.index() == 1 && std::string_view(argv[2]) == "inside") signal_inside_sum = fate;
      // Without the first rank's term, rank 1 cannot finish its part while it starts.
      if (rank.is_first() && std::string_view(argv[2]) == "during") await_halt(ids.data<std::int32_t>()[1]);
      Transfer sum = rank.communicator().all_reduce(ones, {"data"});
      reach(rank, "during");
      sum.wait();
      reach(rank, "after");
    });
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
