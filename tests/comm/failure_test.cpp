#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <latch>
#include <thread>
#include <tuple>

#include "comm/ranks.hpp"
#include "runtime/pace.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

using Program = std::function<void(Rank&)>;

/// Where the deadline is not the subject, it is longer than the test may run, so that a timeout cannot pass.
constexpr Deadline never{3600};
constexpr Deadline soon{2};

void run(const Program& program, Deadline deadline = never) {
  launch({{"data", 2}, {"tensor", 2}}, on_device({.threads = 1, .deadline = deadline}), program);
}

std::string failure_of(const Program& program, Deadline deadline = never) {
  return message_of<CommunicationError>([&] { run(program, deadline); });
}

Array ones(Rank& rank, std::int64_t size, DType dtype = DType::float32) { return rank.device().full(dtype, {size}, 1); }

void sum_over_all(Rank& rank) {
  rank.communicator().all_reduce(ones(rank, 50'000), {"data", "tensor"}).wait();
  rank.device().synchronize();
}

/// Rank 1 does `instead` while the others do `usual`.
Program deviant(const Program& instead, const Program& usual = sum_over_all) {
  return [=](Rank& rank) { (rank.index() == 1 ? instead : usual)(rank); };
}

TEST_CASE("a rank that throws stops the others with its message", "[four]") {
  std::atomic<int> told = 0;
  const Program program = deviant([](Rank&) { throw Error("the disk is full"); },
                                  [&](Rank& rank) {
                                    const auto heard = message_of<CommunicationError>([&] { sum_over_all(rank); });
                                    told += heard == "rank 1 failed: the disk is full" ? 1 : 0;
                                  });
  const bool thrown_here = !ranks_are_processes() || this_process().index == 1;
  CHECK(message_of<Error>([&] { run(program); }) ==
        std::string(thrown_here ? "" : "rank 1 failed: ") + "the disk is full");
  CHECK(told == (!ranks_are_processes() ? 3 : thrown_here ? 0 : 1));
  CHECK_NOTHROW(run(sum_over_all));
}

TEST_CASE("bad input on one rank is bad input everywhere, even after the last collective", "[four]") {
  const Program program = [](Rank& rank) {
    sum_over_all(rank);
    if (rank.index() == 2) throw InputError("no such file");
  };
  CHECK_THAT(message_of<InputError>([&] { run(program); }), says("no such file"));
}

TEST_CASE("a rank that returns early is named", "[four][hosts]") {
  CHECK(failure_of(deviant([](Rank&) {})) ==
        "rank 1 ended without joining the all-reduce of 50000 float32 over data,tensor");
  CHECK(failure_of(deviant([](Rank& rank) { rank.communicator().receive(DType::int32, {2}, {"data"}, 1).wait(); },
                           [](Rank&) {})) == "rank 3 ended without joining the receive of 2 int32 over data");
}

TEST_CASE("ranks that disagree are named with their operations", "[four][hosts]") {
  const auto instead = [](const std::function<Transfer(Rank&, Communicator&)>& call) {
    return failure_of(deviant([&](Rank& rank) { call(rank, rank.communicator()).wait(); }));
  };
  const std::string opening =
      "ranks disagree: rank 0 is in all-reduce of 50000 float32 over data,tensor, and rank 1 in ";
  const Axes all{"data", "tensor"};
  CHECK(instead([&](Rank& r, Communicator& c) { return c.all_gather(ones(r, 50'000), all); }) ==
        opening + "all-gather of 50000 float32 over data,tensor");
  CHECK(instead([&](Rank& r, Communicator& c) { return c.all_reduce(ones(r, 900'000), all); }) ==
        opening + "all-reduce of 900000 float32 over data,tensor");
  CHECK(instead([&](Rank& r, Communicator& c) { return c.all_reduce(ones(r, 0), all); }) ==
        opening + "all-reduce of 0 float32 over data,tensor");
  CHECK(instead([&](Rank& r, Communicator& c) { return c.all_reduce(ones(r, 50'000, DType::int32), all); }) ==
        opening + "all-reduce of 50000 int32 over data,tensor");
  CHECK(instead([&](Rank& r, Communicator& c) { return c.all_reduce(ones(r, 50'000), all, Reduction::max); }) ==
        opening + "all-reduce (max) of 50000 float32 over data,tensor");
  CHECK(instead([&](Rank& r, Communicator& c) { return c.all_reduce(ones(r, 50'000), {"tensor", "data"}); }) ==
        opening + "all-reduce of 50000 float32 over tensor,data");
  CHECK_NOTHROW(run(sum_over_all));
}

TEST_CASE("ranks that disagree about counts are named", "[four][hosts]") {
  CHECK(failure_of([](Rank& rank) {
          rank.communicator().all_to_all(ones(rank, 4), {"tensor"}, {2, 2}, {rank.index() == 1 ? 1 : 2, 2}).wait();
        }) ==
        "ranks disagree: rank 0 is in all-to-all of 4 float32 over tensor, and rank 1 in all-to-all of 4 float32 "
        "over tensor with other counts");
  CHECK(failure_of([](Rank& rank) {
          if (rank.index() == 0) rank.communicator().send(ones(rank, 90'000), {"data"}, 1).wait();
          if (rank.index() == 2) rank.communicator().receive(DType::float32, {7}, {"data"}, 0).wait();
        }) ==
        "ranks disagree: rank 0 is in send of 90000 float32 over data, and rank 2 in receive of 7 float32 over data");
}

TEST_CASE("a disagreement fails the run even if nobody waits", "[four][hosts]") {
  CHECK_THAT(failure_of([](Rank& rank) {
               std::ignore = rank.communicator().all_reduce(ones(rank, rank.index() == 3 ? 2 : 1), {"data", "tensor"});
             }),
             says("and rank 3 in all-reduce of 2 float32"));
}

TEST_CASE("a rank that enters another group's collective runs into the deadline", "[four][hosts]") {
  const std::string message =
      failure_of(deviant([](Rank& rank) { rank.communicator().all_reduce(ones(rank, 1), {"data"}).wait(); }), soon);
  CHECK_THAT(message, says("rank 1 did not join the all-reduce of 50000 float32 over data,tensor within 2 s") ||
                          says("rank 3 did not join the all-reduce of 1 float32 over data within 2 s"));
  CHECK_NOTHROW(run(sum_over_all));
}

// Processes that stall or die cannot go on to another case, so they have a program of their own: lost_rank.cpp.
TEST_CASE("a thread that stalls is named at the deadline", "[hosts]") {
  std::latch others_gave_up(3);
  CHECK(failure_of(deviant([&](Rank&) { others_gave_up.wait(); },
                           [&](Rank& rank) {
                             message_of<CommunicationError>([&] { sum_over_all(rank); });
                             others_gave_up.count_down();
                           }),
                   Deadline(0.05)) ==
        "rank 1 did not join the all-reduce of 50000 float32 over data,tensor within 0.05 s");
}

TEST_CASE("time in which a waiting rank is suspended does not count toward the deadline", "[hosts]") {
  // The handler holds the thread up as SIGSTOP would, and leaves the test's process running.
  const auto before = std::signal(SIGUSR1, [](int /*number*/) { ::sleep(2); });
  std::atomic<pthread_t> waiter{};
  std::latch waiting(1);
  detail::Pace pace;  // Of the transports that poll.
  CHECK_NOTHROW(launch({{"data", 2}}, on_device({.threads = 1, .deadline = Deadline(1.5)}), [&](Rank& rank) {
    if (rank.is_first()) {
      waiter = pthread_self();
      waiting.count_down();
    } else {
      waiting.wait();
      std::this_thread::sleep_for(Deadline(0.05));
      pthread_kill(waiter, SIGUSR1);
      std::this_thread::sleep_for(Deadline(2.1));
    }
    rank.barrier();
  }));
  std::signal(SIGUSR1, before);
  CHECK(pace.waited() < Deadline(0.5));
}

TEST_CASE("launch refuses bad options", "[four]") {
  const auto refusal = [](const LaunchOptions& options) {
    return message_of<InputError>([&] { launch({{"data", 4}}, on_device(options), [](Rank&) {}); });
  };
  CHECK_THAT(refusal({.threads = -1}), says("1 to 4096"));
  CHECK_THAT(refusal({.deadline = Deadline(0)}), says("the deadline must be positive"));
}

}  // namespace
}  // namespace tessera::test
