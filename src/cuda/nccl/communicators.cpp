#include "cuda/nccl/communicators.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <tuple>
#include <utility>

#include "runtime/pace.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

}  // namespace

Communicators::Communicators(Mesh mesh, int rank, Deadline deadline, std::function<void()> check_peers)
    : mesh_(std::move(mesh)), rank_(rank), deadline_(deadline), check_peers_(std::move(check_peers)) {}

void Communicators::join(const ncclUniqueId& id) {
  ncclConfig_t config = non_blocking();
  const Entry& world = all_.emplace_back(Entry{mesh_.active_axes()});
  const ncclResult_t status = nccl().init_rank(world.handle.get(), mesh_.size(), id, rank_, &config);
  settle(status, *world.handle, "joining the other ranks");
  split_world();
}

void Communicators::join(ncclComm_t parent) {
  split(parent, mesh_.active_axes());
  split_world();
}

void Communicators::split_world() {
  const Axes& active = mesh_.active_axes();
  for (unsigned subset = 1; subset + 1 < 1U << active.size(); ++subset) {
    Axes axes;
    for (std::size_t i = 0; i < active.size(); ++i) {
      if ((subset >> i & 1) != 0) axes.push_back(active[i]);
    }
    split(world(), axes);
  }
}

void Communicators::split(ncclComm_t parent, const Axes& axes) {
  const std::string what = fmt::format("making the communicator over {}", to_string(axes));
  ncclConfig_t config = non_blocking();
  ncclComm_t& made = *all_.emplace_back(Entry{axes}).handle;
  const int color = mesh_.index_in_group(rank_, mesh_.active_axes() - axes);
  settle(nccl().split(parent, color, rank_, &made, &config), parent, what);
  // A thread of NCCL's sets the handle, perhaps only after the parent is ready again.
  poll([&] { return std::atomic_ref(made).load() != nullptr && !in_progress(made, what); }, what);
}

ncclComm_t Communicators::along(const Axes& axes) const {
  return *std::ranges::find(all_, mesh_.active_axes() & axes, &Entry::axes)->handle;
}

void Communicators::accept(ncclResult_t status, std::string_view what) const {
  if (status == ncclSuccess || status == ncclInProgress) return;
  const std::string message = fmt::format("rank {}: NCCL failed in {}: {} {}", rank_, what,
                                          nccl().get_error_string(status), nccl().get_last_error(nullptr));
  check_peers_();  // A peer's own error says more than NCCL's echo of it.
  throw CommunicationError(message);
}

bool Communicators::in_progress(ncclComm_t communicator, std::string_view what) const {
  ncclResult_t state = ncclSuccess;
  accept(nccl().get_async_error(communicator, &state), what);
  accept(state, what);
  return state == ncclInProgress;
}

void Communicators::poll(const std::function<bool()>& done, std::string_view what) const {
  for (Pace pace; !done(); pace.rest(false)) {
    check_peers_();
    if (pace.waited() < deadline_) continue;
    throw CommunicationError(
        fmt::format("rank {}: not every rank took part in {} within {:g} s", rank_, what, deadline_.count()));
  }
}

void Communicators::settle(ncclResult_t status, ncclComm_t communicator, std::string_view what) const {
  accept(status, what);
  poll([&] { return !in_progress(communicator, what); }, what);
}

void Communicators::check() const {
  check_peers_();
  for (const Entry& entry : all_) in_progress(*entry.handle, "a collective");
}

void Communicators::close() {
  check_peers_ = [] {};  // The peers may have left already.
  for (; !all_.empty(); all_.pop_back()) {
    ncclComm_t& handle = *all_.back().handle;
    settle(nccl().finalize(handle), handle, "closing a communicator");
    accept(nccl().destroy(std::exchange(handle, nullptr)), "closing a communicator");
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): NCCL has been loaded if there are any.
void Communicators::abort() noexcept {
  if (all_.empty()) return;
  // The parent goes first, which ends a split that is under way. In one group, all kernels are told to stop at once.
  nccl().group_start();
  for (Entry& entry : all_) {
    if (ncclComm_t handle = std::atomic_ref(*entry.handle).load()) {
      nccl().abort(handle);
    } else {
      std::ignore = entry.handle.release();  // A split of the caller's communicator goes on, and will write here.
    }
  }
  nccl().group_end();
  all_.clear();
}

}  // namespace tessera::detail::cuda
