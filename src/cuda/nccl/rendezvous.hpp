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
  /// All-gathers a text from each participant, in order of `index`.
  virtual std::vector<std::string> gather(const std::string& own) = 0;
  /// Throws if another participant is known to have failed. It does not wait.
  virtual void check() = 0;
  /// Tells the others that this participant has failed.
  virtual void abort(const std::exception_ptr& failure) = 0;
};

/// A rendezvous of threads or of mpirun's processes, through the collectives of CPU ranks.
std::unique_ptr<Rendezvous> meet_through(Rank& host);

/// A rendezvous of torchrun's or srun's processes, over TCP. It admits only those with the same `job_identity`.
std::unique_ptr<Rendezvous> meet_at(const Address& address, const std::string& job, ProcessPlace place,
                                    Deadline deadline);

}  // namespace tessera::detail::cuda
