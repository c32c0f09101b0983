#pragma once
// What Open MPI needs so that its blocking collectives suit training. Other MPIs are left as they are.

#include <atomic>
#include <vector>

namespace tessera::detail::mpi {

/// While this lives, the start of MPI picks rings for gathers and sums, unless the environment has a choice of its own.
///
/// Open MPI's defaults ignore hosts, so that a gather may cross between two once for each of their ranks. They also
/// pass small gathers and reduce-scatters through one member, which then talks to all.
class RingsByDefault {
 public:
  RingsByDefault();
  RingsByDefault(const RingsByDefault&) = delete;
  RingsByDefault& operator=(const RingsByDefault&) = delete;
  ~RingsByDefault();

 private:
  std::vector<const char*> set_;
};

/// Makes the calling thread rest between the polls of MPI's blocking calls, which would otherwise take a core from the
/// rank. It rests only briefly while `rank_waits`, which must outlive the thread.
void rest_between_polls(const std::atomic<bool>& rank_waits);

}  // namespace tessera::detail::mpi
