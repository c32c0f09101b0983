#pragma once

#include <omp.h>

namespace tessera::detail::cpu::gemm {

/// Keeps oneDNN to the calling thread for a scope. It would otherwise start OpenMP threads beside the device's own, and
/// leave part of its result unwritten whenever OpenMP grants fewer than it planned for.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

}  // namespace tessera::detail::cpu::gemm
