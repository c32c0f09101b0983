#include "comm/mpi/groups.hpp"

#include <algorithm>
#include <utility>

#include "comm/mpi/group_calls.hpp"
#include "comm/mpi/open_mpi.hpp"
#include "comm/mpi/waiting.hpp"

namespace tessera::detail::mpi {

Group::Group(MPI_Comm parent, std::vector<int> ranks, int tag, const std::atomic<bool>& rank_waits)
    : parent_(parent),
      ranks_(std::move(ranks)),
      tag_(tag),
      rank_waits_(rank_waits),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

void Group::hand_over(std::uint32_t turn, std::shared_ptr<Call> call) {
  {
    const std::lock_guard lock(mutex_);
    calls_.emplace(turn, std::move(call));
    ++unfinished_;
  }
  has_call_.notify_one();
}

void Group::connect() {
  MPI_Group all = MPI_GROUP_NULL, members = MPI_GROUP_NULL;
  check(MPI_Comm_group(parent_, &all), "MPI_Comm_group");
  check(MPI_Group_incl(all, static_cast<int>(ranks_.size()), ranks_.data(), &members), "MPI_Group_incl");
  const int code = MPI_Comm_create_group(parent_, members, tag_, &communicator_);
  MPI_Group_free(&members);
  MPI_Group_free(&all);
  check(code, "MPI_Comm_create_group");
  check(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
}

void Group::serve(const std::stop_token& stop) {
  ask_for_short_slices();
  rest_between_polls(rank_waits_);
  for (std::uint32_t turn = 0;; ++turn) {
    std::unique_lock lock(mutex_);
    if (!has_call_.wait(lock, stop, [&] { return calls_.contains(turn); })) break;
    const std::shared_ptr<Call> call = std::move(calls_.extract(turn).mapped());
    lock.unlock();
    try {
      if (communicator_ == MPI_COMM_NULL) connect();
      call_collective(call->exchange, communicator_, ranks_);
    } catch (...) {
      call->failure = std::current_exception();
    }
    call->exchange = {};
    call->has_ended = true;
    --unfinished_;
  }
  if (communicator_ != MPI_COMM_NULL) MPI_Comm_free(&communicator_);
}

bool Groups::open(MPI_Comm all, Deadline deadline) {
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Query_thread(&thread_level_), "MPI_Query_thread");
  check(MPI_Iallreduce(MPI_IN_PLACE, &thread_level_, 1, MPI_INT, MPI_MIN, all, &request), "MPI_Iallreduce");
  if (!completes(request, deadline)) return false;
  if (thread_level_ != MPI_THREAD_MULTIPLE) return true;
  // Open MPI makes a group's communicator with plain messages on the parent, which a mailbox would take for its own.
  check(MPI_Comm_idup(all, &parent_, &request), "MPI_Comm_idup");
  return completes(request, deadline);
}

Group& Groups::of(const Exchange& exchange, const Mesh& mesh, std::span<const int> hosts) {
  const Channel channel = channel_of(exchange);
  if (const auto found = groups_.find(channel); found != groups_.end()) return found->second;
  std::vector<int> ranks = channel;
  std::ranges::stable_sort(ranks, {}, [&](int rank) { return hosts[rank]; });
  int tag = 0;
  for (const Name& axis : mesh.active_axes()) tag = 2 * tag + static_cast<int>(std::ranges::count(exchange.axes, axis));
  return groups_.try_emplace(channel, parent_, std::move(ranks), tag, rank_waits_).first->second;
}

bool Groups::are_idle() const {
  return std::ranges::all_of(groups_, [](const auto& entry) { return entry.second.is_idle(); });
}

void Groups::close() {
  groups_.clear();
  check(MPI_Comm_free(&parent_), "MPI_Comm_free");
}

}  // namespace tessera::detail::mpi
