// Which of MPI's functions do the work between hosts. Six processes take three hosts in turn.

#include <mpi.h>

#include <atomic>
#include <cstdlib>
#include <thread>
#include <vector>

#include "comm/ranks.hpp"
#include "support/catch.hpp"

namespace {

std::atomic<int> communicators = 0, sums = 0, gathers = 0, scatters = 0;
std::atomic<std::int64_t> bytes_in_messages = 0;

}  // namespace

// MPI lets a program stand in front of its functions.
extern "C" {

int MPI_Comm_create_group(MPI_Comm parent, MPI_Group members, int tag, MPI_Comm* made) {
  ++communicators;
  return PMPI_Comm_create_group(parent, members, tag, made);
}

int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm group) {
  ++sums;
  return PMPI_Allreduce(in, out, count, type, op, group);
}

int MPI_Allgatherv(const void* in, int count, MPI_Datatype in_type, void* out, const int* counts, const int* offsets,
                   MPI_Datatype out_type, MPI_Comm group) {
  ++gathers;
  return PMPI_Allgatherv(in, count, in_type, out, counts, offsets, out_type, group);
}

int MPI_Reduce_scatter(const void* in, void* out, const int* counts, MPI_Datatype type, MPI_Op op, MPI_Comm group) {
  ++scatters;
  return PMPI_Reduce_scatter(in, out, counts, type, op, group);
}

int MPI_Isend(const void* in, int count, MPI_Datatype type, int peer, int tag, MPI_Comm group, MPI_Request* request) {
  bytes_in_messages += count;
  return PMPI_Isend(in, count, type, peer, tag, group, request);
}
}

namespace tessera::test {
namespace {

constexpr std::int64_t elements = 600'000;

/// The groups over `data` are the ranks 0 and 3, 1 and 4, and 2 and 5, so each lies on one host.
void on_hosts(const std::function<void(Rank&)>& program, Deadline deadline = Deadline(120)) {
  launch({{"data", 2}, {"fsdp", 3}}, {.threads = 1, .deadline = deadline}, program);
}

void sum_and_gather(Rank& rank, const Axes& axes) {
  Communicator& communicator = rank.communicator();
  const Array once = communicator.all_reduce(rank.device().full(DType::int32, {elements}, 1), axes).wait();
  const Array twice = communicator.all_gather(communicator.reduce_scatter(once, axes).wait(), axes).wait();
  const auto members = static_cast<std::int32_t>(rank.mesh().size_of(axes));
  expect(rank.device().download<std::int32_t>(twice) == std::vector(elements, members * members), "the sums");
}

int setting_of(const char* name) {
  int level = 0, index = 0, count = 0, value = 0;
  MPI_T_cvar_handle handle = MPI_T_CVAR_HANDLE_NULL;
  REQUIRE(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &level) == MPI_SUCCESS);
  REQUIRE(MPI_T_cvar_get_index(name, &index) == MPI_SUCCESS);
  REQUIRE(MPI_T_cvar_handle_alloc(index, nullptr, &handle, &count) == MPI_SUCCESS);
  REQUIRE(MPI_T_cvar_read(handle, &value) == MPI_SUCCESS);
  MPI_T_cvar_handle_free(&handle);
  MPI_T_finalize();
  return value;
}

TEST_CASE("Open MPI is asked for rings where the user has not chosen", "[three-hosts]") {
  constexpr int ring = 3, segmented_ring = 5;
  setenv("OMPI_MCA_coll_tuned_allreduce_algorithm", "segmented_ring", 1);
  on_hosts([](Rank&) {});
  CHECK(setting_of("coll_tuned_allreduce_algorithm") == segmented_ring);
  CHECK(setting_of("coll_tuned_allgatherv_algorithm") == ring);
  CHECK(setting_of("coll_tuned_reduce_scatter_algorithm") == ring);
  CHECK(std::getenv("OMPI_MCA_coll_tuned_allgatherv_algorithm") == nullptr);
}

TEST_CASE("a group that crosses hosts gets a communicator when it is used, and MPI's collectives", "[three-hosts]") {
  communicators = sums = gathers = scatters = 0;
  on_hosts([](Rank& rank) { sum_and_gather(rank, {"data"}); });
  CHECK(communicators + sums + gathers + scatters == 0);

  bytes_in_messages = 0;
  on_hosts([](Rank& rank) {
    for (const Axes& axes : {Axes{"fsdp"}, Axes{"data", "fsdp"}, Axes{"fsdp", "data"}}) sum_and_gather(rank, axes);
  });
  CHECK(communicators == 2);
  CHECK(std::vector<int>{sums, gathers, scatters} == std::vector{3, 3, 3});
  CHECK(bytes_in_messages < elements / 10);
}

TEST_CASE("a failure at any moment leaves no thread waiting in MPI", "[three-hosts]") {
  for (int round = 0; round < 24; ++round) {
    const auto program = [round](Rank& rank) {
      std::vector<Transfer> transfers;
      for (int i = 0; i < 8; ++i) {
        if (rank.index() == round % 6 && i == 1 + round / 6) {
          if (round % 2 == 0) transfers.front().wait();
          throw Error("the disk is full");
        }
        const Axes axes = i % 2 == 0 ? Axes{"fsdp"} : Axes{"data", "fsdp"};
        transfers.push_back(rank.communicator().all_reduce(rank.device().full(DType::float32, {50'000}, 1), axes));
      }
      for (Transfer& transfer : transfers) transfer.wait();
    };
    CHECK_THAT(message_of<Error>([&] { on_hosts(program); }), Catch::Matchers::EndsWith("the disk is full"));
  }
  CHECK_NOTHROW(on_hosts([](Rank& rank) { sum_and_gather(rank, {"fsdp"}); }));
}

TEST_CASE("a rank that computes for long is not taken for lost", "[three-hosts]") {
  const auto program = [](Rank& rank) {
    if (rank.index() % 2 == 1) std::this_thread::sleep_for(Deadline(3));  // Two seconds of silence would be a loss.
    sum_and_gather(rank, {"fsdp"});
  };
  CHECK_NOTHROW(on_hosts(program, Deadline(6)));
}

TEST_CASE("an MPI that was started for one thread gets messages between the members", "[one-thread]") {
  MPI_Init(nullptr, nullptr);
  CHECK_NOTHROW(on_hosts([](Rank& rank) { sum_and_gather(rank, {"fsdp"}); }));
  CHECK(communicators + sums + gathers + scatters == 0);
  MPI_Finalize();
}

}  // namespace
}  // namespace tessera::test
