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
#include "comm/membership.hpp"
#include "cuda/nccl/link.hpp"
#include "cuda/nccl/placement.hpp"
#include "cuda/nccl/rendezvous.hpp"
#include "tessera/cuda.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace detail::cuda {
namespace {

/// Longer than the collectives' timeout, so that a rank that is stuck in one reports first, and can name it.
Deadline rendezvous_deadline(const LaunchOptions& options) { return options.deadline + Deadline(3); }

/// This node's name, by which NCCL too tells nodes apart.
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
        communicators(mesh, index, device.gpu(), options.deadline, std::move(check_peers)),
        link(device, communicators, options.unordered_sums) {
    rank.emplace(mesh, index, std::move(new_device), link.connect());
  }
};

/// Tears a rank down. If aborting itself hangs, the rank is leaked, so that its error still reaches the caller.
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

/// A rank that finds its GPU and its peers through a rendezvous, which must outlive it.
class MetMembership final : public Membership {
 public:
  MetMembership(Rendezvous& peers, const Mesh& mesh, const LaunchOptions& options) : peers_(peers) {
    std::optional<Selected> selected;
    try {
      const int visible = require_gpus(), process = peers.index();
      const std::vector<std::string> nodes = peers.gather(node_name());
      // A launcher may show each process all of its node's GPUs, or only one.
      ordinal_ = static_cast<int>(std::count(nodes.begin(), nodes.begin() + process, nodes[process])) % visible;
      selected.emplace(ordinal_);
      own_ = std::make_unique<GpuRank>(ordinal_, std::nullopt, mesh, place_ranks(mesh, nodes)[process], options,
                                       [&peers] { peers.check(); });
      require_own_gpus(nodes, peers.gather(own_->device.gpu().bus_id()), visible);
      if (mesh.size() > 1) own_->communicators.join(share_id(peers, own_->communicators), nodes[process]);
      peers.gather("");  // If one rank fails at once, the others hear of it in their programs, and not while they join.
    } catch (...) {
      give_up();
      throw;
    }
  }

  int ordinal() const { return ordinal_; }
  Rank& rank() override { return *own_->rank; }

  void leave(const std::exception_ptr& failure) override {
    const Selected selected(ordinal_);
    try {
      if (failure) std::rethrow_exception(failure);
      own_->link.finish();
      await_ends(peers_);
      // Now nobody waits for anything. What was dropped may never have been joined, and can only be aborted.
      const std::vector<std::string> states = peers_.gather(own_->link.idle() ? "idle" : "");
      if (std::ranges::count(states, "idle") == std::ssize(states)) own_->communicators.close();
      own_.reset();
    } catch (...) {
      give_up();
      throw;
    }
  }

 private:
  /// For the exception that is being handled.
  void give_up() {
    peers_.abort(std::current_exception());  // Before NCCL is aborted, or the others would blame the network.
    take_down(std::move(own_), Deadline(1));
  }

  Rendezvous& peers_;
  int ordinal_ = 0;
  std::unique_ptr<GpuRank> own_;
};

/// The same together with the rank on the CPU through which it meets the others.
class HostedMembership final : public Membership {
 public:
  HostedMembership(std::unique_ptr<Membership> host, const LaunchOptions& options)
      : host_(std::move(host)), peers_(meet_through(host_->rank())) {
    try {
      met_.emplace(*peers_, host_->rank().mesh(), options);
    } catch (...) {
      host_->leave(std::current_exception());
      throw;
    }
  }

  Rank& rank() override { return met_->rank(); }

  void leave(const std::exception_ptr& failure) override {
    run_and_leave(*host_, [&](Rank& /*host*/) { met_->leave(failure); });
  }

 private:
  std::unique_ptr<Membership> host_;
  std::unique_ptr<Rendezvous> peers_;
  std::optional<MetMembership> met_;
};

/// A rank on the caller's communicator and stream.
class LentMembership final : public Membership {
 public:
  LentMembership(ncclComm* communicator, CudaStream stream, const Mesh& mesh, const LaunchOptions& options)
      : deadline_(options.deadline) {
    check_launch(options, 1);
    require_gpus();
    int ranks = 0, index = 0;
    if (communicator == nullptr || nccl().count(communicator, &ranks) != ncclSuccess ||
        nccl().user_rank(communicator, &index) != ncclSuccess ||
        nccl().device(communicator, &ordinal_) != ncclSuccess) {
      throw InputError("launch: the NCCL communicator is null, or not ready");
    }
    check_process_count(mesh, ranks);
    const Selected selected(ordinal_);
    own_ = std::make_unique<GpuRank>(ordinal_, stream, mesh, index, options, [] {});
    try {
      if (ranks > 1) own_->communicators.join(communicator, node_name());
    } catch (...) {
      take_down(std::move(own_), deadline_);
      throw;
    }
  }

  int ordinal() const { return ordinal_; }
  Rank& rank() override { return *own_->rank; }

  void leave(const std::exception_ptr& failure) override {
    const Selected selected(ordinal_);
    try {
      if (failure) std::rethrow_exception(failure);
      own_->link.finish();
      own_->link.drain();
      own_->communicators.close();
      own_.reset();
    } catch (...) {
      take_down(std::move(own_), deadline_);  // Nothing tells the others, so they get their time.
      throw;
    }
  }

 private:
  Deadline deadline_;
  int ordinal_ = 0;
  std::unique_ptr<GpuRank> own_;
};

void run_among(Rendezvous& peers, const Mesh& mesh, const LaunchOptions& options, const Program& program) {
  MetMembership membership(peers, mesh, options);
  const Selected selected(membership.ordinal());
  run_and_leave(membership, program);
}

LaunchOptions options_for_hosts(const LaunchOptions& options) {
  return {.threads = 1, .deadline = rendezvous_deadline(options), .force_threads = options.force_threads};
}

}  // namespace

void launch_through(const std::function<void(const LaunchOptions&, const Program&)>& hosts,
                    const LaunchOptions& options, const Program& program) {
  hosts(options_for_hosts(options), [&](Rank& host) { run_among(*meet_through(host), host.mesh(), options, program); });
}

std::unique_ptr<Membership> join_through(const std::function<std::unique_ptr<Membership>(const LaunchOptions&)>& host,
                                         const LaunchOptions& options) {
  return std::make_unique<HostedMembership>(host(options_for_hosts(options)), options);
}

void launch_on_gpus(const Mesh& mesh, const LaunchOptions& options, const Program& program) {
  check_launch(options, 1);
  const auto [starter, place] = options.force_threads ? JobPlace() : job_place(DeviceKind::cuda);
  if (place.count > 1 && starter != Starter::mpirun) {
    check_process_count(mesh, place.count);
    const auto peers = meet_at(meeting_address(starter), job_identity(starter), place, rendezvous_deadline(options));
    return run_among(*peers, mesh, options, program);
  }
  launch_through([&mesh](const LaunchOptions& on_cpus, const Program& each) { launch(mesh, on_cpus, each); }, options,
                 program);
}

}  // namespace detail::cuda

void launch(ncclComm* communicator, CudaStream stream, const Mesh& mesh, const LaunchOptions& options,
            const std::function<void(Rank&)>& program) {
  detail::cuda::LentMembership membership(communicator, stream, mesh, options);
  const detail::cuda::Selected selected(membership.ordinal());
  detail::run_and_leave(membership, program);
}

OwnedRank join_mesh(ncclComm* communicator, CudaStream stream, const Mesh& mesh, const LaunchOptions& options) {
  return OwnedRank(std::make_unique<detail::cuda::LentMembership>(communicator, stream, mesh, options));
}

}  // namespace tessera
