// Dispatch and combine on a caller's buffers. Under mpirun, the cases tagged [four] run on processes.

#include <future>

#include "raw/dispatch_trial.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

TEST_CASE("One rank sorts its tokens by expert, and sums them again") {
  CHECK_NOTHROW(launch({}, on_device({.threads = 2}), [](Rank& rank) { try_dispatches(rank, {"expert"}); }));
}

TEST_CASE("Tokens reach their experts' ranks and come back, along any axes", "[four]") {
  const auto [mesh, axes] = GENERATE(table<Mesh, Axes>({{Mesh{{"expert", 4}}, Axes{"expert"}},
                                                        {Mesh{{"data", 2}, {"expert", 2}}, Axes{"expert"}},
                                                        {Mesh{{"data", 2}, {"expert", 2}}, Axes{"expert", "data"}}}));
  if (!has_room_for(mesh)) return;
  CHECK_NOTHROW(launch(mesh, on_device({.threads = 1}), [&along = axes](Rank& rank) { try_dispatches(rank, along); }));
}

TEST_CASE("One rank's bad choice ends the run with its message", "[four]") {
  if (!has_room_for({{"expert", 4}})) return;
  const auto choose = [](Rank& rank) {
    const Array choices = rank.device().full(DType::int32, {3, 2}, rank.index() == 2 ? 8 : 7);
    const raw::DispatchPlan plan(rank, raw::buffer_of(rank.device(), choices), 8);
  };
  CHECK_THAT(message_of<InputError>([&] { launch({{"expert", 4}}, on_device({.threads = 1}), choose); }),
             says(" 8") && says("outside [0, 8)"));
}

TEST_CASE("Ranks that the caller keeps work on its own threads", "[hosts]") {
  std::vector<OwnedRank> ranks = make_thread_ranks({{"expert", 2}}, {.threads = 2});
  auto other = std::async(std::launch::async, [&] {
    try_dispatches(*ranks[1], {"expert"});
    ranks[1].close();
  });
  try_dispatches(*ranks[0], {"expert"});
  ranks[0].close();
  CHECK_NOTHROW(other.get());
  CHECK_NOTHROW(ranks[0].close());
  CHECK_THROWS_WITH(ranks[0]->index(), says("has been closed"));
  CHECK_THROWS_WITH(make_thread_ranks({}, {.device = DeviceKind::cuda}), says("give join_mesh an NCCL communicator"));
}

TEST_CASE("A kept rank that ends early fails the others at once", "[hosts]") {
  std::vector<OwnedRank> ranks = make_thread_ranks({{"expert", 2}});
  std::string expected;
  SECTION("aborted") {
    ranks[1].abort("the loader broke");
    expected = "the loader broke";
  }
  SECTION("dropped") {
    ranks.pop_back();
    expected = "rank 1 ended";
  }
  SECTION("dropped by an exception") {
    CHECK_THROWS([&] {
      const OwnedRank own = std::move(ranks[1]);
      throw Error("anything");
    }());
    expected = "an exception ended its OwnedRank";
  }
  CHECK_THAT(message_of<CommunicationError>([&] { ranks[0]->barrier(); }), says(expected));
  CHECK_THROWS_WITH(ranks[0].close(), says(expected));
}

}  // namespace
}  // namespace tessera::test
