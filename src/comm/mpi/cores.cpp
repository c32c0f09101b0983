#include "comm/mpi/cores.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "runtime/environment.hpp"
#include "runtime/host_limits.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera::detail::mpi {

Cores Cores::of_this_process() {
  Cores cores;
  gethostname(cores.host.data(), cores.host.size() - 1);
  if (const auto named = process_environment("TESSERA_HOST")) {
    cores.host = {};
    named->copy(cores.host.data(), cores.host.size() - 1);
  }
  if (sched_getaffinity(0, sizeof cores.allowed, &cores.allowed) != 0) {
    std::memset(&cores.allowed, 0xFF, sizeof cores.allowed);  // Unknown, so assume that it is not bound.
  }
  return cores;
}

int count_sharers(const Cores& own, std::span<const Cores> all) {
  return static_cast<int>(std::ranges::count_if(all, [&](const Cores& other) {
    cpu_set_t common;
    CPU_AND(&common, &own.allowed, &other.allowed);
    return other.host == own.host && CPU_COUNT(&common) > 0;
  }));
}

int fair_threads(const Cores& own, std::span<const Cores> all) {
  if (process_environment("OMP_NUM_THREADS")) return available_threads();
  // A bound process may have to share too: mpirun binds several to one socket.
  const int threads = available_threads() / count_sharers(own, all);
  const auto quota = cores_in_quota();  // All of a container's processes share it, wherever they are bound.
  const auto on_host = static_cast<int>(std::ranges::count(all, own.host, &Cores::host));
  return std::max(1, quota ? std::min(threads, *quota / on_host) : threads);
}

}  // namespace tessera::detail::mpi
