// How ranks are placed on GPUs, and what happens when one does not join a collective.

#include <nccl.h>

#include <future>
#include <set>

#include "comm/ranks.hpp"
#include "cuda/gpu.hpp"
#include "cuda/nccl/placement.hpp"
#include "emulator/emulator.hpp"
#include "support/catch.hpp"
#include "support/narrow_types.hpp"
#include "tessera/cuda.hpp"

namespace tessera::test {
namespace {

namespace cuda = detail::cuda;

TEST_CASE("As many expert and tensor groups stay inside a node as can") {
  Dice dice(1);
  for (int round = 0; round < 300; ++round) {
    const auto size = [&] { return static_cast<int>(dice.between(1, 4)); };
    const Mesh mesh{{"data", size()}, {"expert", size()}, {"tensor", size()}};
    const std::int64_t node_count = size();
    std::vector<std::string> nodes(mesh.size());
    for (std::string& node : nodes) node = std::to_string(dice.between(1, node_count));
    const std::vector<int> ranks = cuda::place_ranks(mesh, nodes);
    REQUIRE(std::set(ranks.begin(), ranks.end()).size() == ranks.size());
    std::vector<std::string> node_of(mesh.size());
    for (std::size_t process = 0; process < ranks.size(); ++process) node_of.at(ranks[process]) = nodes[process];

    for (const Axes& axes : {Axes{"expert", "tensor"}, Axes{"tensor"}}) {
      std::int64_t could = 0, whole = 0;
      for (const std::string& node : std::set(nodes.begin(), nodes.end()))
        could += std::ranges::count(nodes, node) / mesh.size_of(axes);
      for (int rank = 0; rank < mesh.size(); ++rank) {
        const auto is_here = [&](int member) { return node_of[member] == node_of[rank]; };
        whole += mesh.index_in_group(rank, axes) == 0 && std::ranges::all_of(mesh.group(rank, axes), is_here) ? 1 : 0;
      }
      CHECK(whole == could);
    }
  }
}

std::vector<float> summed_over_data(Rank& rank, std::int64_t size) {
  const Array own = rank.device().full(DType::float32, {size}, static_cast<float>(rank.index() + 1));
  return rank.device().download<float>(rank.communicator().all_reduce(own, {"data"}).wait());
}

TEST_CASE("A collective that a rank never joins ends at the deadline, however much work is queued behind it") {
  const auto [kernels_behind, stuck_in_cuda] = GENERATE(table<int, bool>({{0, false}, {100'000, false}, {0, true}}));
  std::promise<void> gave_up;
  int started = 0;
  const std::string message = message_of<CommunicationError>([&] {
    launch({{"data", 2}}, {.deadline = Deadline(2), .device = DeviceKind::cuda}, [&](Rank& rank) {
      summed_over_data(rank, 1);  // NCCL connects at the first use, which would wait.
      if (!rank.is_first()) return gave_up.get_future().wait();
      const std::unique_ptr<std::promise<void>, void (*)(std::promise<void>*)> tell(
          &gave_up, [](auto* promise) { promise->set_value(); });
      const Array sum = rank.communicator().all_reduce(rank.device().full(DType::float32, {7}, 1), {"data"}).wait();
      for (; started < kernels_behind; ++started) rank.device().run(kernels::Affine{sum.view(), sum.view()});
      if (stuck_in_cuda) cudaStreamSynchronize(rank.device().cuda_stream().value_or(nullptr));
      rank.device().synchronize();
    });
  });
  CHECK_THAT(message, says("the all-reduce of 7 float32 over data did not finish within 2 s"));
  CHECK(started < 500);  // A driver's queue takes about a thousand.
  launch({{"data", 2}}, {.device = DeviceKind::cuda},
         [](Rank& rank) { expect(summed_over_data(rank, 1)[0] == 3, "a new start"); });
}

TEST_CASE("Ranks that would share a GPU are refused") {
  const emulator::With small({.gpus = 2});
  CHECK_THAT(message_of<InputError>([] { launch({{"data", 3}}, {.device = DeviceKind::cuda}, [](Rank&) {}); }),
             says("has 3 ranks, and this process sees 2 GPUs"));
}

TEST_CASE("NCCL adds only if it is allowed to") {
  const bool unordered = GENERATE(false, true);
  const std::int64_t before = emulator::counters().nccl_sums;
  launch({{"data", 3}}, {.device = DeviceKind::cuda, .unordered_sums = unordered}, [](Rank& rank) {
    expect(summed_over_data(rank, 9000) == std::vector(9000, 6.0F), "the sum");
    const Array parts = rank.device().upload<float>(std::vector<float>{1, 2, 3}, {3});
    const auto own_part = [&](const Communicator::Counts& counts) {
      return rank.device().download<float>(rank.communicator().reduce_scatter(parts, {"data"}, counts).wait());
    };
    expect(own_part({}) == std::vector{3 * static_cast<float>(rank.index() + 1)}, "an equal part");
    expect(own_part({3, 0, 0}).size() == (rank.is_first() ? 3 : 0), "a ragged part");
  });
  CHECK(emulator::counters().nccl_sums - before == (unordered ? 3 * 2 : 0));
}

/// A host program's use of NCCL on one GPU, before and after it lends that to tessera.
bool lend(const ncclUniqueId& id, int index, bool blocking) {
  cudaSetDevice(3 - index);
  const auto own = make_cuda_device(3 - index);
  cudaStream_t stream = own->cuda_stream().value();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking ? 1 : 0;
  ncclComm_t communicator = nullptr;
  const auto settle = [&](ncclResult_t status) {
    while (status == ncclInProgress) ncclCommGetAsyncError(communicator, &status);
    expect(status == ncclSuccess, "NCCL to succeed");
  };
  settle(ncclCommInitRankConfig(&communicator, 2, id, index, &config));
  const Array mine = own->full(DType::float32, {4}, static_cast<float>(index + 1));  // Not yet run.

  bool right = message_of<InputError>([&] {
                 launch(communicator, stream, {{"data", 4}}, {}, [](Rank&) {});
               }).starts_with("launch: the mesh data=4");
  launch(communicator, stream, {{"tensor", 2}}, {}, [&](Rank& rank) {
    const Array sum = rank.communicator().all_reduce(Array::borrow(mine.data<float>(), {4}), {"tensor"}).wait();
    right = right && rank.index() == index && rank.device().cuda_stream() == stream &&
            rank.device().download<float>(sum) == std::vector(4, 3.0F);
  });

  const Array sum = own->empty(DType::float32, {4});
  settle(ncclAllReduce(mine.data<float>(), sum.view().data(), 4, ncclFloat32, ncclSum, communicator, stream));
  right = right && own->download<float>(sum) == std::vector(4, 3.0F);
  settle(ncclCommDestroy(communicator));
  return right;
}

TEST_CASE("A caller lends its communicator, stream and memory, and gets them back") {
  const bool blocking = GENERATE(true, false);
  ncclUniqueId id{};
  ncclGetUniqueId(&id);
  auto first = std::async(std::launch::async, lend, id, 0, blocking),
       second = std::async(std::launch::async, lend, id, 1, blocking);
  CHECK(first.get());
  CHECK(second.get());
  CHECK_THROWS_WITH(launch(nullptr, nullptr, {}, {}, [](Rank&) {}), says("communicator is null"));
}

}  // namespace
}  // namespace tessera::test
