#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tessera::bench {

/// The best time of one of tessera's kernels, and of its fastest peers.
struct Measurement {
  std::string_view kernel;
  std::string_view weights;
  std::string_view inputs;         ///< The type of the left operand.
  std::string_view pass;           ///< Which of a linear layer's three products this is.
  std::string_view scales;         ///< The granularity of the weights' scales.
  std::string_view load = "even";  ///< How the rows are spread over the groups.
  std::int64_t m = 0, n = 0, k = 0, groups = 1;
  double seconds = 0;
  std::string_view peer;
  double peer_seconds = 0;                        ///< In float32.
  std::optional<double> bfloat16_peer_seconds{};  ///< On a processor with bfloat16 units.
};

/// Times those of `gemm`, `gmm` and `tgmm` that are `wanted`, each row for about `seconds_each`, and reports each row
/// when it is done.
void benchmark_kernels(const std::vector<std::string>& wanted, int threads, double seconds_each,
                       const std::function<void(const Measurement&)>& report);

/// Makes tessera and oneDNN leave wider instructions unused. Call it before either computes.
void keep_to_avx2();

}  // namespace tessera::bench
