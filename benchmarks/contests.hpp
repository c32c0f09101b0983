#pragma once
// The rows of the kernel benchmark.

#include <functional>
#include <string_view>
#include <vector>

#include "kernels_benchmark.hpp"
#include "workbench.hpp"

namespace tessera::bench {

/// One of a linear layer's products.
struct Pass {
  std::string_view name;
  bool a_transposed;
  bool b_transposed;
};
inline constexpr Pass forward{"forward", false, true};                  // x W^T
inline constexpr Pass input_gradient{"input_gradient", false, false};   // g W
inline constexpr Pass weight_gradient{"weight_gradient", true, false};  // g^T x

/// Up to this many rows, a forward product is taken to be decoding's, whose activations are not quantized.
inline constexpr std::int64_t most_decoding_rows = 64;

/// The type of the left operand.
inline DType usual_inputs(DType weights, const Pass& pass, std::int64_t rows) {
  if (weights != DType::e4m3) return weights;
  if (pass.name != forward.name) return DType::e5m2;
  return rows <= most_decoding_rows ? DType::float32 : DType::e4m3;
}

/// How the scales of fp8 weights lie over b, which is [k, n].
struct Granularity {
  std::string_view name;
  ScaleBlock block;

  /// The scales that a recipe gives an fp8 left operand beside these: one for each row and tile of k.
  ScaleBlock of_inputs() const { return {1, block.rows}; }
};
inline constexpr Granularity per_tensor{"tensor", ScaleBlock::per_tensor()};
inline constexpr Granularity per_channel{"channel", ScaleBlock::per_column()};
inline constexpr Granularity strips{"1x128", {128, 1}};
inline constexpr Granularity squares{"128x128", {128, 128}};

struct Contestant {
  std::string_view name;
  std::function<void()> run;
  DType type = DType::float32;  ///< Of a peer's operands.
};

/// One row, ready to be timed.
struct Contest {
  Measurement row;                      ///< Without its times and its peer.
  std::vector<Contestant> contestants;  ///< tessera, then its peers.
  std::vector<Array> arrays;            ///< What their views point into, besides the workbench.
  int rounds = 2;
};

/// Contests are set up one at a time, since all of them together would not fit in memory.
using ContestMaker = std::function<Contest(Workbench&)>;

template <class Case>
std::vector<ContestMaker> makers_of(const std::vector<Case>& cases, Contest (*make)(const Case&, Workbench&)) {
  std::vector<ContestMaker> makers;
  makers.reserve(cases.size());
  for (const Case& problem : cases) makers.emplace_back(std::bind_front(make, problem));
  return makers;
}

std::vector<ContestMaker> gemm_contests();
std::vector<ContestMaker> gmm_contests();
std::vector<ContestMaker> tgmm_contests();

}  // namespace tessera::bench
