#include "tessera/runtime/owned_rank.hpp"

#include <algorithm>
#include <utility>

#include "comm/launch_checks.hpp"
#include "comm/membership.hpp"
#include "comm/thread_transport.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

class ThreadMembership final : public detail::Membership {
 public:
  ThreadMembership(std::shared_ptr<detail::ThreadHub> hub, const Mesh& mesh, int index, int threads)
      : hub_(std::move(hub)), rank_(mesh, index, make_cpu_device(threads), hub_->connect(index)) {}

  Rank& rank() override { return rank_; }

  void leave(const std::exception_ptr& failure) override {
    if (failure) hub_->abort(rank_.index(), failure);
    hub_->leave(rank_.index());
    hub_->check();
  }

 private:
  std::shared_ptr<detail::ThreadHub> hub_;
  Rank rank_;
};

/// For callers that cannot throw. Leaving has told the other ranks of any failure.
void leave_quietly(std::unique_ptr<detail::Membership> membership, const char* failure) noexcept {
  try {
    if (membership) membership->leave(failure != nullptr ? std::make_exception_ptr(Error(failure)) : nullptr);
  } catch (...) {
    return;
  }
}

}  // namespace

void detail::run_and_leave(Membership& membership, const std::function<void(Rank&)>& program) {
  std::exception_ptr failure;
  try {
    program(membership.rank());
  } catch (...) {
    failure = std::current_exception();
  }
  membership.leave(failure);
}

OwnedRank::OwnedRank(std::unique_ptr<detail::Membership> membership) : membership_(std::move(membership)) {}

OwnedRank::~OwnedRank() {
  const bool unwinding = std::uncaught_exceptions() > exceptions_at_start_;
  leave_quietly(std::move(membership_), unwinding ? "an exception ended its OwnedRank" : nullptr);
}

Rank& OwnedRank::operator*() const {
  if (!membership_) throw InputError("OwnedRank: the rank has been closed, aborted or moved");
  return membership_->rank();
}

void OwnedRank::close() {
  if (const auto membership = std::exchange(membership_, nullptr)) membership->leave(nullptr);
}

void OwnedRank::abort(const std::string& reason) noexcept { leave_quietly(std::move(membership_), reason.c_str()); }

std::vector<OwnedRank> make_thread_ranks(const Mesh& mesh, const LaunchOptions& options) {
  detail::check_launch(options, mesh.size());
  if (options.device != DeviceKind::cpu)
    throw InputError("make_thread_ranks: its ranks are on the CPU. For GPUs, give join_mesh an NCCL communicator");
  const int threads = std::max(1, (options.threads > 0 ? options.threads : available_threads()) / mesh.size());
  const auto hub = std::make_shared<detail::ThreadHub>(mesh.size(), options.deadline);
  std::vector<OwnedRank> ranks;
  ranks.reserve(mesh.size());
  for (int index = 0; index < mesh.size(); ++index)
    ranks.emplace_back(std::make_unique<ThreadMembership>(hub, mesh, index, threads));
  return ranks;
}

}  // namespace tessera
