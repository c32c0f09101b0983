#include "cpu/cores.hpp"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <vector>

#include "runtime/environment.hpp"
#include "runtime/host_limits.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera {
namespace detail::cpu {

void use_all_openmp_places() {
  if (omp_get_proc_bind() == omp_proc_bind_false) return;
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cores(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cores.data());
    for (const int core : cores) CPU_SET(core, &allowed);
  }
  sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace detail::cpu

int available_threads() {
  const int threads = std::min(omp_get_max_threads(), omp_get_thread_limit());
  if (detail::process_environment("OMP_NUM_THREADS")) return threads;
  return std::min(threads, detail::cores_in_quota().value_or(threads));
}

}  // namespace tessera
