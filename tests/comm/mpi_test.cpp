// How `launch` treats MPI. The cases run in this order, since a process initialises MPI only once.

#include "tessera/mpi.hpp"

#include <sys/time.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "comm/mpi/cores.hpp"
#include "comm/ranks.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

bool mpi_initialized() {
  int answer = 0;
  MPI_Initialized(&answer);
  return answer != 0;
}

void meet(Rank& rank) { rank.barrier(); }

TEST_CASE("without mpirun, MPI is never initialised", "[alone]") {
  CHECK(this_process().count == 1);
  launch({{"data", 2}}, meet);
  CHECK_THAT(message_of<InputError>([] { launch(MPI_COMM_WORLD, {}, {}, meet); }), says("MPI must be initialised"));
  CHECK_FALSE(mpi_initialized());
}

TEST_CASE("processes divide the cores that they share", "[alone]") {
  using detail::mpi::Cores;
  const auto cores = [](char host, int first, int count) {
    Cores result{.host = {host}};
    for (int core = first; core < first + count; ++core) CPU_SET(core, &result.allowed);
    return result;
  };
  const std::vector all{cores('a', 0, 8), cores('a', 0, 8), cores('a', 0, 8), cores('a', 8, 8), cores('b', 0, 8)};
  CHECK(detail::mpi::count_sharers(all[0], all) == 3);
  CHECK(detail::mpi::count_sharers(all[3], all) == 1);
  CHECK(detail::mpi::count_sharers(all[4], all) == 1);
}

TEST_CASE("threads can be forced, and a mesh of another size is refused", "[four]") {
  std::atomic<int> ranks = 0;
  launch({{"data", 3}}, {.force_threads = true}, [&](Rank&) { ++ranks; });
  CHECK(ranks == 3);
  CHECK(message_of<InputError>([] { launch({{"data", 3}}, meet); }) ==
        "launch: the mesh data=3 needs one process for each rank, which makes 3, but there are 4. "
        "Choose a mesh of that size, such as data=4.");
  CHECK_FALSE(mpi_initialized());
}

TEST_CASE("each process is one rank", "[four]") {
  std::vector<int> ranks;
  launch({{"data", 4}}, [&](Rank& rank) { ranks.push_back(rank.index()); });
  CHECK(ranks == std::vector{this_process().index});
  CHECK(mpi_initialized());
}

TEST_CASE("the caller's communicator is left as it was", "[four]") {
  const int index = this_process().index;
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, index % 2, -index, &pair);
  const int place = 1 - index / 2;

  // This would catch any message of tessera's.
  int received = -1;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, pair, &request);
  std::vector<std::int32_t> gathered;
  launch(pair, {{"tensor", 2}}, {}, [&](Rank& rank) {
    gathered = rank.device().download<std::int32_t>(
        rank.communicator().all_gather(Array::borrow(&index, {1}), {"tensor"}).wait());
  });
  CHECK(gathered == std::vector{2 + index % 2, index % 2});
  MPI_Send(&index, 1, MPI_INT, 1 - place, 0, pair);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(received == (index + 2) % 4);

  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(pair, &handler);
  CHECK(handler == MPI_ERRORS_ARE_FATAL);
  MPI_Errhandler_free(&handler);

  CHECK_THAT(message_of<InputError>([&] { launch(pair, {{"data", 4}}, {}, meet); }), says("but there are 2"));
  CHECK_THAT(message_of<InputError>([&] { launch(pair, {{"data", 2}}, {.force_threads = true}, meet); }),
             says("force_threads"));
  CHECK_THAT(message_of<InputError>([] { launch(MPI_COMM_NULL, {}, {}, meet); }), says("MPI_COMM_NULL"));
  MPI_Comm_free(&pair);
}

TEST_CASE("signals do not disturb a wait", "[four]") {
  struct sigaction action{};
  action.sa_handler = [](int) {};  // Without SA_RESTART, so that system calls are interrupted.
  sigaction(SIGALRM, &action, nullptr);
  const itimerval often{.it_interval = {.tv_usec = 500}, .it_value = {.tv_usec = 500}};
  setitimer(ITIMER_REAL, &often, nullptr);
  CHECK_NOTHROW(launch({{"data", 4}}, {.threads = 1}, [](Rank& rank) {
    for (int round = 0; round < 20; ++round) {
      const Array sum = rank.communicator().all_reduce(rank.device().full(DType::int32, {1 << 20}, 1), {"data"}).wait();
      expect(rank.device().download<std::int32_t>(sum) == std::vector(1 << 20, 4), "a term from every rank");
    }
  }));
  const itimerval off{};
  setitimer(ITIMER_REAL, &off, nullptr);
}

}  // namespace
}  // namespace tessera::test
