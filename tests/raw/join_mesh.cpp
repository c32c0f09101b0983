// Ranks that four processes keep, on their own communicators. The cases run in this order, and the last ends MPI.

#include "raw/dispatch_trial.hpp"
#include "support/catch.hpp"
#include "tessera/mpi.hpp"

namespace tessera::test {
namespace {

TEST_CASE("MPI must be running") {
  CHECK_THROWS_WITH(join_mesh(MPI_COMM_WORLD, {{"expert", 4}}), says("MPI must be initialised"));
  REQUIRE(MPI_Init(nullptr, nullptr) == MPI_SUCCESS);
  CHECK_THROWS_WITH(join_mesh(MPI_COMM_WORLD, {{"expert", 2}}), says("but there are 4"));
}

TEST_CASE("Two kept ranks dispatch between the caller's own collectives") {
  const int process = this_process().index;
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, process % 2, -process, &pair);
  OwnedRank among_two = join_mesh(pair, {{"expert", 2}}, {.threads = 1, .device = device_kind()});
  OwnedRank among_all = join_mesh(MPI_COMM_WORLD, {{"expert", 4}}, {.threads = 1, .device = device_kind()});
  CHECK(among_two->index() == 1 - process / 2);
  for (std::uint32_t seed = 0; seed < 6; ++seed) {
    DispatchTrial(*among_two, {"expert"}, seed).run();
    MPI_Barrier(pair);
    DispatchTrial(*among_all, {"expert"}, seed).run();
    MPI_Barrier(MPI_COMM_WORLD);
  }
  CHECK_NOTHROW(among_two.close());
  MPI_Comm_free(&pair);
}

TEST_CASE("A process that aborts its rank tells the others why") {
  OwnedRank rank = join_mesh(MPI_COMM_WORLD, {{"expert", 4}}, {.threads = 1, .device = device_kind()});
  MPI_Barrier(MPI_COMM_WORLD);  // Otherwise a slower process hears of it while it is still joining.
  if (rank->index() == 3) return rank.abort("the loader broke");
  CHECK_THAT(message_of<CommunicationError>([&] { rank->barrier(); }), says("the loader broke"));
  CHECK_THROWS_WITH(rank.close(), says("the loader broke"));
}

TEST_CASE("A rank that outlives MPI says so, and calls it no more") {
  OwnedRank closed = join_mesh(MPI_COMM_WORLD, {{"expert", 4}});
  const OwnedRank dropped = join_mesh(MPI_COMM_WORLD, {{"expert", 4}});
  MPI_Finalize();
  CHECK_THROWS_WITH(closed.close(), says("Close each rank before that"));
}

}  // namespace
}  // namespace tessera::test
