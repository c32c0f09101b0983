#pragma once
// Benchmarks of the user's own shapes, device and mesh. Each reports from the first rank.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "placement.hpp"

namespace tessera::bench {

struct Result {
  std::string name;
  std::vector<std::pair<std::string, double>> figures;
};

struct OwnBenchmark {
  Placement placement;
  int rounds = 5;
  /// Of one rank. On a CPU it is measured if it is not given.
  std::optional<double> peak_gigaflops;
  /// Each round waits for a line of standard input and is reported, so that another program can take turns with it.
  bool paced = false;
  std::function<void(const Result&)> report;
};

struct StepShape {
  std::string model;  ///< A preset, or a folder with a config.json.
  std::vector<std::string> settings;
  std::int64_t batch = 4, length = 512;
  std::string dtype = "float32", recipe = "none";
  bool zero1 = false, remat = false;
};

/// A whole training step, with AdamW.
void time_step(const OwnBenchmark& benchmark, const StepShape& shape);

struct ProductShape {
  std::int64_t m = 512, n = 2048, k = 2048;
  std::int64_t groups = 0;  ///< If it is not 0, each has `m` rows and a matrix of its own.
  std::string weights = "fp8";
};

/// x times the transpose of W, on every rank at once.
void time_product(const OwnBenchmark& benchmark, const ProductShape& shape);

/// Each kind over each axis of the mesh. `bytes` is the size of the larger of a rank's two arrays.
void time_collectives(const OwnBenchmark& benchmark, std::int64_t bytes);

/// A typed multiplication of 4 x 4 tensors with its gradient, in chains of a hundred.
void time_operation(const OwnBenchmark& benchmark);

}  // namespace tessera::bench
