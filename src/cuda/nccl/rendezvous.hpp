#pragma once
// How the ranks of a launch find each other before NCCL runs, and hear of a failure while it does.

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "comm/job_environment.hpp"

namespace tessera::detail::cuda {

class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  /// This participant's number, which need not become its rank.
  virtual int index() const = 0;
  /// Everybody's text, by number.
  virtual std::vector<std::string> gather(const std::string& own) = 0;
  /// Throws if another is known to have failed. It does not wait.
  virtual void check() = 0;
  /// Tells the others that this one has.
  virtual void abort(const std::exception_ptr& failure) = 0;
};

/// Among threads, or the processes of mpirun: through ranks on their CPUs.
std::unique_ptr<Rendezvous> meet_through(Rank& host);

/// Among the processes of torchrun or srun: over TCP, through the first of them.
std::unique_ptr<Rendezvous> meet_at(const Address& address, ProcessPlace place, Deadline deadline);

}  // namespace tessera::detail::cuda
