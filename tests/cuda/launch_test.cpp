// How ranks find their places and each other, and what happens when one does not come.

#include <nccl.h>

#include <future>
#include <map>
#include <set>

#include "comm/ranks.hpp"
#include "cuda/gpu.hpp"
#include "cuda/nccl/placement.hpp"
#include "cuda/nccl/rendezvous.hpp"
#include "cuda/nccl/socket.hpp"
#include "emulator/emulator.hpp"
#include "free_port.hpp"
#include "support/catch.hpp"
#include "support/narrow_types.hpp"
#include "tessera/cuda.hpp"

namespace tessera::test {
namespace {

namespace cuda = detail::cuda;
using detail::Starter;

detail::Environment with_variables(const std::map<std::string, std::string>& variables) {
  return [variables](const char* name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  };
}

TEST_CASE("A process learns its place from the launcher that started it") {
  const auto place = [](const std::map<std::string, std::string>& variables, DeviceKind device = DeviceKind::cuda) {
    const detail::JobPlace found = detail::job_place(device, with_variables(variables));
    return std::tuple(found.starter, found.place.index, found.place.count);
  };
  const std::tuple alone(Starter::none, 0, 1);
  CHECK(place({}) == alone);
  CHECK(place({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}) == alone);  // A batch script.
  CHECK(place({{"RANK", "1"}, {"WORLD_SIZE", "2"}}, DeviceKind::cpu) == alone);
  CHECK(place({{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"SLURM_PTY_PORT", "7"}}) == alone);
  CHECK(place({{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"WORLD_SIZE", "2"}}) ==
        std::tuple(Starter::srun, 1, 2));
  std::map<std::string, std::string> nested{
      {"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"PMI_RANK", "1"}, {"PMI_SIZE", "2"}};
  CHECK(place(nested) == std::tuple(Starter::srun, 1, 2));
  nested["PMI_SIZE"] = "16";
  CHECK(place(nested) == std::tuple(Starter::mpirun, 1, 16));
  nested.insert({{"RANK", "11"}, {"WORLD_SIZE", "12"}});
  CHECK(place(nested) == std::tuple(Starter::torchrun, 11, 12));
  nested.insert({{"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "4"}});
  CHECK(place(nested) == std::tuple(Starter::mpirun, 3, 4));
  CHECK_THROWS_WITH(place({{"RANK", "2"}, {"WORLD_SIZE", "2"}}), says("RANK is '2' and WORLD_SIZE is '2'"));
  CHECK_THROWS_WITH(place({{"WORLD_SIZE", "two"}}), says("WORLD_SIZE is 'two'"));
}

TEST_CASE("The processes agree on where to meet") {
  const auto address = [](Starter starter, const std::map<std::string, std::string>& variables) {
    const detail::Address found = detail::meeting_address(starter, with_variables(variables));
    return found.host + ":" + std::to_string(found.port);
  };
  CHECK(address(Starter::torchrun, {{"MASTER_ADDR", "a"}, {"MASTER_PORT", "29500"}}) == "a:29500");
  CHECK(address(Starter::torchrun,
                {{"MASTER_ADDR", "a"}, {"MASTER_PORT", "29500"}, {"TORCHELASTIC_USE_AGENT_STORE", "True"}}) ==
        "a:24503");
  CHECK(address(Starter::torchrun, {{"MASTER_ADDR", "a"}, {"TESSERA_RENDEZVOUS", "::1:7"}}) == "::1:7");
  const auto of_step = [&](const char* nodes, const char* step) {
    return address(Starter::srun, {{"SLURM_STEP_NODELIST", nodes}, {"SLURM_JOB_ID", "70001"}, {"SLURM_STEP_ID", step}});
  };
  CHECK(of_step("gpu[03-05,07],login1", "0") == "gpu03:20016");
  CHECK(of_step("r[1,3]n[08-11].ib", "1") == "r1n08.ib:20017");
  CHECK(of_step("one,two", "0") == "one:20016");
  CHECK_THROWS_WITH(address(Starter::torchrun, {{"MASTER_ADDR", "a"}}), says("MASTER_PORT"));
  CHECK_THROWS_WITH(address(Starter::torchrun, {{"MASTER_ADDR", "a"}, {"MASTER_PORT", "80a"}}), says("'80a'"));
  CHECK_THROWS_WITH(address(Starter::srun, {{"TESSERA_RENDEZVOUS", "a"}}), says("host:port"));
}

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

/// What `program` returns or throws, for each of the `present` first of `count` processes.
std::vector<std::string> at_rendezvous(int port, int present, int count, Deadline deadline,
                                       const std::function<std::string(cuda::Rendezvous&)>& program) {
  std::vector<std::future<std::string>> processes(present);
  for (int index = present - 1; index >= 0; --index) {
    processes[index] = std::async(std::launch::async, [=] {
      try {
        return program(*cuda::meet_at({"127.0.0.1", port}, {index, count}, deadline));
      } catch (const InputError& error) {
        return std::string("bad input: ") + error.what();
      } catch (const CommunicationError& error) {
        return std::string(error.what());
      }
    });
  }
  std::vector<std::string> results(present);
  std::ranges::transform(processes, results.begin(), [](auto& process) { return process.get(); });
  return results;
}

TEST_CASE("Processes gather texts over TCP, again at the same port, and past a stranger") {
  const int port = free_port();
  for (const std::size_t length : {0, 300'000}) {
    auto stranger = std::async(std::launch::async, [port] {
      cuda::Socket socket;
      for (int tries = 0; tries < 200 && !(socket = cuda::Socket::connect_to({"127.0.0.1", port})); ++tries)
        usleep(500);
      socket.send("GET /");
    });
    const auto results = at_rendezvous(port, 3, 3, Deadline(120), [length](cuda::Rendezvous& peers) {
      const std::vector<std::string> texts = peers.gather(std::string(length, '\0') + std::to_string(peers.index()));
      return texts[0].substr(length) + texts[1].substr(length) + texts[2].substr(length) + peers.gather("x")[2];
    });
    stranger.get();
    CHECK(results == std::vector<std::string>(3, "012x"));
  }
}

TEST_CASE("Over TCP, a process that fails, dies or never comes is named to all") {
  const auto when_last = [](const std::function<void(cuda::Rendezvous&)>& deviate) {
    return at_rendezvous(free_port(), 3, 3, Deadline(120), [&](cuda::Rendezvous& peers) {
      peers.gather("");
      if (peers.index() == 2) deviate(peers);
      for (; peers.index() != 2; usleep(1000)) peers.check();
      return std::string();
    });
  };
  const std::string failed = "bad input: rank 2 failed: no such file", gone = "process 2 has gone";
  CHECK(when_last([](cuda::Rendezvous& peers) { peers.abort(std::make_exception_ptr(InputError("no such file"))); }) ==
        std::vector<std::string>{failed, failed, ""});
  CHECK(when_last([](cuda::Rendezvous&) {}) == std::vector<std::string>{gone, gone, ""});
  for (const std::string& result :
       at_rendezvous(free_port(), 2, 3, Deadline(2), [](cuda::Rendezvous& peers) { return peers.gather("")[0]; })) {
    CHECK_THAT(result, says("process 2 did not connect to 127.0.0.1:"));
  }
  CHECK_THROWS_WITH(cuda::meet_at({"127.0.0.1", free_port()}, {1, 2}, Deadline(0.1)),
                    says("the first process did not answer"));
  const detail::Address taken{"127.0.0.1", free_port()};
  const cuda::Socket occupant = cuda::Socket::listen_at(taken);
  CHECK_THROWS_WITH(cuda::meet_at(taken, {0, 2}, Deadline(1)), says("cannot listen at 127.0.0.1:"));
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
