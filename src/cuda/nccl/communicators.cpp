#include "cuda/nccl/communicators.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <tuple>
#include <utility>

#include "comm/methods.hpp"
#include "runtime/hash.hpp"
#include "runtime/pace.hpp"
#include "runtime/scoped_value.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

constexpr std::string_view joining = "joining the other ranks";

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

}  // namespace

Communicators::Communicators(Mesh mesh, int rank, const Gpu& gpu, Deadline deadline, std::function<void()> check_peers)
    : mesh_(std::move(mesh)), rank_(rank), gpu_(gpu), deadline_(deadline), check_peers_(std::move(check_peers)) {}

void Communicators::initialise(const Entry& entry, const ncclUniqueId& id, int size, int member,
                               std::string_view what) const {
  ncclConfig_t config = non_blocking();
  const ncclResult_t status = nccl().init_rank(entry.handle.get(), size, id, member, &config);
  settle(status, *entry.handle, what);
}

void Communicators::split(ncclComm_t parent, const Axes& axes, ncclConfig_t config) {
  ncclComm_t& made = *all_.emplace_back(Entry{axes}).handle;
  settle(nccl().split(parent, 0, rank_, &made, &config), parent, joining);
  // A thread of NCCL's sets the handle, perhaps only after the parent is ready again.
  poll([&] { return std::atomic_ref(made).load() != nullptr && !in_progress(made, joining); }, joining);
}

void Communicators::join(const ncclUniqueId& id, const std::string& node) {
  initialise(all_.emplace_back(Entry{mesh_.active_axes()}), id, mesh_.size(), rank_, joining);
  finish_joining(node);
}

void Communicators::join(ncclComm_t parent, const std::string& node) {
  split(parent, mesh_.active_axes(), non_blocking());
  finish_joining(node);
}

void Communicators::finish_joining(const std::string& node) {
  ncclConfig_t narrow = non_blocking();
  narrow.minCTAs = narrow.maxCTAs = 1;  // Each channel has buffers of its own for each peer.
  split(world(), {}, narrow);
  if (mesh_.stages() > 1) split(world(), {}, non_blocking());

  mail_ = pin(std::max(sizeof(ncclUniqueId), mesh_.size() * sizeof(std::uint64_t)));
  auto* nodes = reinterpret_cast<std::uint64_t*>(mail_.get());
  nodes[rank_] = hash_text(0, node);
  settle(nccl().all_gather(nodes + rank_, nodes, sizeof *nodes, ncclUint8, control(), gpu_.control()), control(),
         joining);
  await_control(joining);
  hosts_ = numbered_hosts(std::vector(nodes, nodes + mesh_.size()));
}

void Communicators::await_control(std::string_view what) const {
  Event done;
  done.record(gpu_.control());
  poll([&] { return !in_progress(control(), what) && done.reached(); }, what);
}

// The id goes down a binomial tree, so that no rank connects to more than a few others for it.
ncclUniqueId Communicators::shared_id(const Exchange& exchange, std::string_view what) const {
  auto* id = reinterpret_cast<ncclUniqueId*>(mail_.get());
  const int member = exchange.member;
  if (member == 0) accept(nccl().get_unique_id(id), what);
  for (int reach = 1; reach < std::ssize(exchange.group); reach *= 2) {
    if (member < reach && member + reach < std::ssize(exchange.group)) {
      settle(nccl().send(id, sizeof *id, ncclUint8, exchange.group[member + reach], control(), gpu_.control()),
             control(), what);
    } else if (member >= reach && member < 2 * reach) {
      settle(nccl().receive(id, sizeof *id, ncclUint8, exchange.group[member - reach], control(), gpu_.control()),
             control(), what);
    }
  }
  await_control(what);
  return *id;
}

ncclComm_t Communicators::of(const Exchange& exchange) const {
  for (const Entry& entry : all_) {
    if (entry.axes == exchange.axes && entry.lane == exchange.lane) return *entry.handle;
  }
  return nullptr;
}

void Communicators::connect(const Exchange& exchange, const std::function<void()>& meanwhile) {
  if (of(exchange) != nullptr) return;
  const ScopedValue watching(meanwhile_, meanwhile);
  const std::string what = "connecting for the " + exchange.describe();
  const ncclUniqueId id = shared_id(exchange, what);
  const Entry& made = all_.emplace_back(Entry{exchange.axes, exchange.lane});
  initialise(made, id, static_cast<int>(exchange.group.size()), exchange.member, what);
}

void Communicators::as_group(ncclComm_t communicator, std::string_view what,
                             const std::function<void(const std::function<void(ncclResult_t)>&)>& calls) const {
  accept(nccl().group_start(), what);
  ncclResult_t failure = ncclSuccess;
  calls([&failure](ncclResult_t status) {
    failure = status == ncclSuccess || status == ncclInProgress ? failure : status;
  });
  const ncclResult_t status = nccl().group_end();
  settle(failure != ncclSuccess ? failure : status, communicator, what);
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
    if (meanwhile_) meanwhile_();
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
