#include "cuda/launch.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <future>
#include <map>
#include <thread>
#include <tuple>

#include "comm/launch_checks.hpp"
#include "cuda/nccl/link.hpp"
#include "cuda/nccl/placement.hpp"
#include "cuda/nccl/rendezvous.hpp"
#include "tessera/cuda.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace detail::cuda {
namespace {

/// A rank that is stuck in a collective can name it, so those that only wait for it to end are more patient.
Deadline rendezvous_deadline(const LaunchOptions& options) { return options.deadline + Deadline(3); }

/// As NCCL tells nodes apart.
std::string node_name() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return process_environment("NCCL_HOSTID").value_or(host.data());
}

/// A rank with all that it needs, on the selected GPU. It is taken down in the order that lets no wait outlast a hung
/// collective.
struct GpuRank {
  std::unique_ptr<CudaDevice> new_device;
  CudaDevice& device;
  std::optional<Rank> rank;
  Communicators communicators;
  NcclLink link;

  GpuRank(int ordinal, std::optional<cudaStream_t> stream, const Mesh& mesh, int index, const LaunchOptions& options,
          std::function<void()> check_peers)
      : new_device(std::make_unique<CudaDevice>(ordinal, stream, options.unordered_sums)),
        device(*new_device),
        communicators(mesh, index, options.deadline, std::move(check_peers)),
        link(device, communicators, options.unordered_sums) {
    rank.emplace(mesh, index, std::move(new_device), link.connect());
  }
};

/// Aborting can itself hang. Then the rank is left as it is, so that its error still reaches the caller.
void take_down(std::unique_ptr<GpuRank> own, Deadline grace) {
  if (!own) return;
  std::packaged_task<void()> abandon([rank = own.get(), grace] {
    const Selected selected(rank->device.gpu().ordinal());
    rank->link.abandon(grace);
  });
  const std::future<void> done = abandon.get_future();
  std::thread worker(std::move(abandon));
  if (done.wait_for(std::min(grace, Deadline(1e6)) + Deadline(30)) == std::future_status::ready) return worker.join();
  worker.detach();
  std::ignore = own.release();
}

void require_own_gpus(const std::vector<std::string>& nodes, const std::vector<std::string>& gpus, int visible) {
  std::map<std::pair<std::string, std::string>, std::size_t> users;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (users.try_emplace({nodes[i], gpus[i]}, i).second) continue;
    throw InputError(
        fmt::format("cuda: each rank needs a GPU of its own, but {} has {} ranks, and this process sees {} GPU{}",
                    nodes[i], std::ranges::count(nodes, nodes[i]), visible, visible == 1 ? "" : "s"));
  }
}

ncclUniqueId share_id(Rendezvous& peers, const Communicators& communicators) {
  ncclUniqueId id{};
  if (peers.index() == 0) communicators.accept(nccl().get_unique_id(&id), "ncclGetUniqueId");
  const std::string first = peers.gather(peers.index() == 0 ? std::string(id.internal, sizeof id.internal) : "")[0];
  first.copy(id.internal, sizeof id.internal);
  return id;
}

void await_ends(Rendezvous& peers) {
  try {
    peers.gather("");
  } catch (const CommunicationError& error) {
    throw CommunicationError(fmt::format("while waiting for the other ranks to end: {}", error.what()));
  }
}

void run_among(Rendezvous& peers, const Mesh& mesh, const LaunchOptions& options, const Program& program) {
  std::optional<Selected> selected;
  std::unique_ptr<GpuRank> own;
  try {
    const int visible = require_gpus(), process = peers.index();
    const std::vector<std::string> nodes = peers.gather(node_name());
    // A launcher may show each process all of its node's GPUs, or only one.
    const auto on_node = static_cast<int>(std::count(nodes.begin(), nodes.begin() + process, nodes[process]));
    selected.emplace(on_node % visible);
    own = std::make_unique<GpuRank>(on_node % visible, std::nullopt, mesh, place_ranks(mesh, nodes)[process], options,
                                    [&peers] { peers.check(); });
    require_own_gpus(nodes, peers.gather(own->device.gpu().bus_id()), visible);
    if (mesh.size() > 1) own->communicators.join(share_id(peers, own->communicators));
    peers.gather("");  // If one rank fails at once, the others hear of it in their programs, and not while they join.

    program(*own->rank);

    own->link.finish();
    await_ends(peers);
    // Now nobody waits for anything. What was dropped may never have been joined, and can only be aborted.
    const std::vector<std::string> states = peers.gather(own->link.idle() ? "idle" : "");
    if (std::ranges::count(states, "idle") == mesh.size()) own->communicators.close();
  } catch (...) {
    peers.abort(std::current_exception());  // Before NCCL is aborted, or the others would blame the network.
    take_down(std::move(own), Deadline(1));
    throw;
  }
}

}  // namespace

void launch_through(const std::function<void(const LaunchOptions&, const Program&)>& hosts,
                    const LaunchOptions& options, const Program& program) {
  const LaunchOptions on_cpus{
      .threads = 1, .deadline = rendezvous_deadline(options), .force_threads = options.force_threads};
  hosts(on_cpus, [&](Rank& host) { run_among(*meet_through(host), host.mesh(), options, program); });
}

void launch_on_gpus(const Mesh& mesh, const LaunchOptions& options, const Program& program) {
  check_launch(options, 1);
  const auto [starter, place] = options.force_threads ? JobPlace() : job_place(DeviceKind::cuda);
  if (place.count > 1 && starter != Starter::mpirun) {
    check_process_count(mesh, place.count);
    return run_among(*meet_at(meeting_address(starter), place, rendezvous_deadline(options)), mesh, options, program);
  }
  launch_through([&mesh](const LaunchOptions& on_cpus, const Program& each) { launch(mesh, on_cpus, each); }, options,
                 program);
}

}  // namespace detail::cuda

void launch(ncclComm* communicator, CudaStream stream, const Mesh& mesh, const LaunchOptions& options,
            const std::function<void(Rank&)>& program) {
  using detail::cuda::nccl;
  detail::check_launch(options, 1);
  detail::cuda::require_gpus();
  int ranks = 0, index = 0, ordinal = 0;
  if (communicator == nullptr || nccl().count(communicator, &ranks) != ncclSuccess ||
      nccl().user_rank(communicator, &index) != ncclSuccess || nccl().device(communicator, &ordinal) != ncclSuccess) {
    throw InputError("launch: the NCCL communicator is null, or not ready");
  }
  detail::check_process_count(mesh, ranks);
  const detail::cuda::Selected selected(ordinal);
  auto own = std::make_unique<detail::cuda::GpuRank>(ordinal, stream, mesh, index, options, [] {});
  try {
    if (ranks > 1) own->communicators.join(communicator);
    program(*own->rank);
    own->link.finish();
    own->link.drain();
    own->communicators.close();
  } catch (...) {
    detail::cuda::take_down(std::move(own), options.deadline);  // Nothing tells the others, so they get their time.
    throw;
  }
}

}  // namespace tessera
