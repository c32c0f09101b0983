#pragma once

#include <mpi.h>

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail::mpi {

/// A message to or from one rank. The mailbox keeps it, and so its memory, alive for as long as MPI needs that.
struct Parcel {
  int peer = 0;
  bool incoming = false;
  Array array{};
  std::string text{};
  int pieces_left = 0;

  bool done() const { return pieces_left == 0; }
};

/// Non-blocking MPI messages, on a private duplicate of a communicator.
///
/// An array is received under the tag that its sender chose. Texts need no posted receive, and arrive in order from
/// each rank. Until a mailbox is `closed`, MPI may still use its memory, so it must not be destroyed.
class Mailbox {
 public:
  using Receipt = std::shared_ptr<const Parcel>;

  /// Joins the other processes of `parent`; false if they do not all come in time.
  bool open(MPI_Comm parent, Deadline deadline);
  MPI_Comm communicator() const { return communicator_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  /// A tag that no array in flight from this rank has.
  int fresh_tag();
  Receipt send(int peer, int tag, const Array& array);
  /// The sender's array must be known to have the same size.
  Receipt receive(int peer, int tag, const Array& array);
  Receipt send_text(int peer, std::string text);

  /// Drives MPI's progress, and returns whether any message arrived or completed.
  bool poll();
  /// The next text that has arrived whole, or null.
  Receipt take_text();

  /// Enters a barrier of all ranks, which `barrier_passed` then asks about.
  void enter_barrier();
  bool barrier_passed();

  /// Cancels all receives, and from now on discards arrays, since MPI would hand a leftover message to some later
  /// communicator. Every rank must call it, and nothing may be sent afterwards.
  void start_closing();
  /// Once closing has started: frees the duplicate if no message is open with any rank, and returns whether it has.
  bool try_to_close();
  /// A rank with which a message is open.
  std::optional<int> unsettled_rank() const;
  bool closed() const { return closed_; }

 private:
  Receipt post_array(int tag, Parcel contents);
  Receipt post_text(int tag, Parcel contents);
  void post_piece(const std::shared_ptr<Parcel>& parcel, int tag, void* bytes, int count);
  bool accept_unasked();
  bool retire_completed();

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  int largest_tag_ = 0;
  int last_tag_ = 0;
  std::vector<MPI_Request> requests_;
  std::vector<std::shared_ptr<Parcel>> parcels_;  // One for each request.
  std::vector<int> completed_;
  std::map<int, std::deque<Receipt>> texts_;  // By sender; no queue is empty.
  std::set<int> addressees_;                  // The ranks that have been sent anything.
  MPI_Request barrier_ = MPI_REQUEST_NULL;
  bool in_last_barrier_ = false;
  bool closing_ = false;
  bool closed_ = false;
};

}  // namespace tessera::detail::mpi
