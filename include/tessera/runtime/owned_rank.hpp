#pragma once
// A rank that the caller keeps, for programs that cannot live inside `launch`'s callback.

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "tessera/runtime/launch.hpp"

namespace tessera {
namespace detail {

/// A rank with all that connects it to the others.
class Membership {
 public:
  virtual ~Membership() = default;
  virtual Rank& rank() = 0;
  /// Ends the rank's part, once, with its own failure if it had one. Throws whatever made the run fail.
  virtual void leave(const std::exception_ptr& failure) = 0;
};

}  // namespace detail

/// Owns a rank of a mesh. `join_mesh` makes one from an MPI or NCCL communicator, and `make_thread_ranks` for threads.
class OwnedRank {
 public:
  /// Internal: use `join_mesh`.
  explicit OwnedRank(std::unique_ptr<detail::Membership> membership);
  /// The rank keeps its address.
  OwnedRank(OwnedRank&&) noexcept = default;
  OwnedRank& operator=(OwnedRank&&) = delete;
  /// Closes the rank if it is open, or aborts it if an exception is passing. Only `close` reports errors.
  ~OwnedRank();

  ///@{
  /// The rank. Throws an `InputError` once it has been closed.
  Rank& operator*() const;
  Rank* operator->() const { return &**this; }
  ///@}

  /// Ends the rank as the return of `launch`'s callback does, and throws what `launch` would. Processes wait for each
  /// other here, so all must close their ranks, and before MPI is finalised. A second call does nothing.
  void close();
  /// Ends the rank as an exception in that callback does: the others' collectives throw a `CommunicationError`.
  void abort(const std::string& reason) noexcept;

 private:
  std::unique_ptr<detail::Membership> membership_;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

/// Every rank of `mesh`, on the CPU, for threads that the caller starts. Each rank needs a thread of its own.
std::vector<OwnedRank> make_thread_ranks(const Mesh& mesh, const LaunchOptions& options = {});

}  // namespace tessera
