#pragma once
// What tests can set and ask of the emulated GPUs. docs/gpus.md says what is modelled.

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace emulator {

/// A mistake that the back end is made to seem to make.
enum class Planted : std::uint8_t {
  nothing,
  missing_barrier,             ///< `__syncthreads` does nothing.
  row_major_scales,            ///< Scales for tiles arrive as the library stores them, and not as cuBLASLt wants them.
  compute_skips_wait,          ///< The compute stream does not wait for a collective.
  transfer_skips_wait,         ///< The activations' stream does not wait for its input.
  gradient_sum_skips_wait,     ///< Nor does the gradients' stream.
  compute_skips_gradient_sum,  ///< The compute stream does not wait for that one.
  skipped_empty_send,
  failing_network,  ///< NCCL reports an asynchronous error instead of moving anything.
};

/// What NCCL does with calls that do not match. The real one does either of the last two.
enum class Mismatch : std::uint8_t { is_violation, hangs, gives_garbage };

struct Settings {
  int gpus = 8;
  int capability = 90;
  std::int64_t memory_bytes = std::int64_t{4} << 30;
  bool backwards = false;            ///< Runs blocks and threads from the last to the first.
  bool fp8_algorithms = true;        ///< Whether cuBLASLt's heuristic finds any.
  std::int64_t bytes_per_score = 2;  ///< The workspace of cuDNN's backward pass, if its sums are to repeat.
  bool cudnn = true;                 ///< Whether it is installed.
  bool computes = true;     ///< Otherwise kernels are checked and counted, but do not run, and memory is not touched.
  int multiprocessors = 0;  ///< 0 gives so few that blocks loop.
  Planted planted = Planted::nothing;
  Mismatch mismatch = Mismatch::is_violation;
};

/// Sets them for a scope.
class With {
 public:
  explicit With(const Settings& settings);
  With(const With&) = delete;
  With& operator=(const With&) = delete;
  ~With();

 private:
  Settings before_;
};

Settings settings();
/// Changes that one setting.
void run_backwards(bool backwards);

/// Over all GPUs.
struct Counters {
  std::atomic<std::int64_t> copies_to_host, blocking_waits;
  std::atomic<std::int64_t> lt_fp8, lt_tiled, lt_bf16, lt_float32, cutlass[6], fused_attention, nccl_sums;
  std::atomic<std::int64_t> lt_multiply_adds, warp_products, launches;
};

Counters& counters();

/// The rules that have been broken since the last call. Until then every wait fails, as after a real GPU's fault, and a
/// program that ends with some fails too.
std::vector<std::string> take_violations();

}  // namespace emulator
