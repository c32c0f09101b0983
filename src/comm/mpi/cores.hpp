#pragma once

#include <sched.h>

#include <array>
#include <span>

namespace tessera::detail::mpi {

/// A process's host and CPU affinity. It is sent between processes as bytes.
struct Cores {
  std::array<char, 256> host{};
  cpu_set_t allowed{};

  static Cores of_this_process();
};

/// How many of `all`, which includes `own`, may run on some core of `own`.
int count_sharers(const Cores& own, std::span<const Cores> all);

/// This process's fair number of compute threads.
int fair_threads(const Cores& own, std::span<const Cores> all);

}  // namespace tessera::detail::mpi
