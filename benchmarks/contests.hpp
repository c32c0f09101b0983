#pragma once
// The rows of the kernel benchmark.

#include <functional>
#include <string_view>
#include <vector>

#include "kernels_benchmark.hpp"
#include "workbench.hpp"

namespace tessera::bench {

/// One of a linear layer's products, as it is computed with fp8.
struct Pass {
  std::string_view name;
  DType a_with_fp8;
  bool a_transposed;
  bool b_transposed;
};
inline constexpr Pass forward{"forward", DType::float32, false, true};               // x W^T
inline constexpr Pass input_gradient{"input_gradient", DType::e5m2, false, false};   // g W
inline constexpr Pass weight_gradient{"weight_gradient", DType::e5m2, true, false};  // g^T x

/// How the scales of fp8 weights lie over b, which is [k, n].
struct Granularity {
  std::string_view name;
  ScaleBlock block;
};
inline constexpr Granularity per_tensor{"tensor", ScaleBlock::per_tensor()};
inline constexpr Granularity per_channel{"channel", ScaleBlock::per_column()};
inline constexpr Granularity strips{"1x128", {128, 1}};
inline constexpr Granularity squares{"128x128", {128, 128}};

struct Contestant {
  std::string_view name;
  std::function<void()> run;
};

/// One row, ready to be timed.
struct Contest {
  Measurement row;                      ///< Without its times and its peer.
  std::vector<Contestant> contestants;  ///< tessera, then its peers.
  std::vector<Array> arrays;            ///< What their views point into, besides the workbench.
  int least_rounds = 2;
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
