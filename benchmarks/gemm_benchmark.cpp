#include "gemm_benchmark.hpp"

#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <map>
#include <random>
#include <vector>

#include "onednn_peer.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera::bench {
namespace {

using detail::View;
namespace kernels = detail::kernels;

/// One of a linear layer's products, as it is computed with fp8.
struct Pass {
  std::string_view name;
  DType a_with_fp8;
  bool a_transposed;
  bool b_transposed;
};
constexpr Pass forward{"forward", DType::float32, false, true};               // x W^T
constexpr Pass input_gradient{"input_gradient", DType::e5m2, false, false};   // g W
constexpr Pass weight_gradient{"weight_gradient", DType::e5m2, true, false};  // g^T x

/// How the scales of fp8 weights lie over b, which is [k, n].
struct Granularity {
  std::string_view name;
  ScaleBlock block;
};
constexpr Granularity per_tensor{"tensor", ScaleBlock::per_tensor()};
constexpr Granularity per_channel{"channel", ScaleBlock::per_column()};
constexpr Granularity strips{"1x128", {128, 1}};
constexpr Granularity squares{"128x128", {128, 128}};

struct Case {
  std::int64_t m, n, k;
  DType weights;
  Pass pass = forward;
  Granularity scales = squares;
};

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const DType weights : {DType::e4m3, DType::bfloat16}) {
    for (const std::int64_t m : {1, 4, 8, 16, 64, 256, 512, 2048}) cases.push_back({m, 2048, 2048, weights});
    for (const Pass& pass : {input_gradient, weight_gradient}) cases.push_back({512, 2048, 2048, weights, pass});
    for (const Pass& pass : {forward, input_gradient}) cases.push_back({1024, 768, 256, weights, pass, per_channel});
    cases.push_back({768, 256, 1024, weights, weight_gradient, per_channel});
    for (const std::int64_t m : {1, 16}) cases.push_back({m, 2048, 2048, weights, input_gradient});
  }
  for (const Granularity& scales : {per_tensor, per_channel, strips}) {
    for (const std::int64_t m : {1, 16, 512}) cases.push_back({m, 2048, 2048, DType::e4m3, forward, scales});
  }
  return cases;
}

/// How much must be read between two uses of one matrix for it to have left the caches.
std::int64_t bytes_beyond_cache() {
  std::int64_t last_level = 0;
#ifdef _SC_LEVEL3_CACHE_SIZE
  last_level = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
  return std::clamp<std::int64_t>(4 * last_level, 256 << 20, 1 << 30);
}

/// Normal values of one type, handed out as matrices. Each lies after the one before, until the supply wraps round.
class Supply {
 public:
  Supply(Device& device, DType dtype, std::int64_t bytes) : array_(device.empty(dtype, {bytes / size_of(dtype)})) {
    constexpr std::int64_t period = 1 << 18;
    std::mt19937 engine;
    std::normal_distribution<float> normal;
    std::vector<float> values(period);
    for (float& value : values) value = normal(engine);
    const Array pattern = device.convert(device.upload<float>(values, {period}), dtype);
    std::vector<std::byte> stored(pattern.bytes());
    device.read(pattern, stored);
    array_ = array_.flat_part(0, array_.size() / period * period);
    for (std::int64_t first = 0; first < array_.size(); first += period)
      device.write(stored, array_.flat_part(first, period));
  }

  View next(std::int64_t rows, std::int64_t columns, bool transposed) {
    if (used_ + rows * columns > array_.size()) used_ = 0;
    const Array part = array_.flat_part(used_, rows * columns);
    used_ += part.size();
    return transposed ? part.view({columns, rows}).transposed() : part.view({rows, columns});
  }

 private:
  Array array_;
  std::int64_t used_ = 0;
};

/// Lowers `best` to the shortest time of each contestant. They take turns, so that a disturbance falls on all alike.
void race(const std::vector<std::function<void()>>& contestants, double budget, std::vector<double>& best) {
  constexpr int least_rounds = 2;
  const auto now = [] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  best.resize(contestants.size(), std::numeric_limits<double>::infinity());
  const double deadline = now() + budget;
  for (int round = 0; round < least_rounds || now() < deadline; ++round) {
    for (std::size_t turn = 0; turn < contestants.size(); ++turn) {
      const std::size_t index = (turn + round) % contestants.size();
      const double start = now();
      contestants[index]();
      best[index] = std::min(best[index], now() - start);
    }
  }
}

class Bench {
 public:
  explicit Bench(int threads) : device_(make_cpu_device(threads)) {
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::e4m3}) {
      supplies_.try_emplace(dtype, *device_, dtype, bytes_beyond_cache());
    }
    supplies_.try_emplace(DType::e5m2, *device_, DType::e5m2, 16 << 20);
  }

  /// `seconds` holds the best times from earlier calls for this case, and is updated.
  Measurement measure(const Case& problem, double budget, std::vector<double>& seconds) {
    const bool fp8 = problem.weights == DType::e4m3;
    const auto left = [&](DType dtype) {
      return supplies_.at(dtype).next(problem.m, problem.k, problem.pass.a_transposed);
    };
    const auto right = [&](DType dtype) {
      return supplies_.at(dtype).next(problem.k, problem.n, problem.pass.b_transposed);
    };
    // With few rows, as in decoding, every call gets weights that are in no cache.
    const bool cold = problem.m <= 64;

    const Array out = device_->empty(DType::float32, {problem.m, problem.n});
    kernels::Gemm gemm{{left(fp8 ? problem.pass.a_with_fp8 : problem.weights)}, {right(problem.weights)}, out.view()};
    const Array a_scales = unit_scales({problem.m, 1});
    const Dims grid = problem.scales.block.grid(problem.k, problem.n);
    const Array b_scales = unit_scales(grid);
    const View stored_like_b =
        problem.pass.b_transposed ? b_scales.view({grid[1], grid[0]}).transposed() : b_scales.view();
    if (size_of(gemm.a.values.dtype) == 1) gemm.a = {gemm.a.values, a_scales.view(), ScaleBlock::per_row()};
    if (fp8) gemm.b = {gemm.b.values, stored_like_b, problem.scales.block};

    std::vector<std::function<void()>> contestants{[&] {
      if (cold) gemm.b.values = right(problem.weights);
      device_->run(gemm);
    }};
    const View peer_b = right(DType::float32);
    const std::vector<Peer> peers = onednn_peers(left(DType::float32), peer_b, out.view());
    for (const Peer& peer : peers) {
      contestants.emplace_back([&] { peer.multiply((cold ? right(DType::float32) : peer_b).data<float>()); });
    }

    race(contestants, budget, seconds);
    const auto fastest_peer = std::min_element(seconds.begin() + 1, seconds.end());
    return {.kernel = "gemm",
            .weights = fp8 ? "fp8" : "bfloat16",
            .pass = problem.pass.name,
            .scales = fp8 ? problem.scales.name : "none",
            .m = problem.m,
            .n = problem.n,
            .k = problem.k,
            .seconds = seconds[0],
            .peer = peers[fastest_peer - seconds.begin() - 1].name,
            .peer_seconds = *fastest_peer};
  }

 private:
  Array unit_scales(const Dims& grid) {
    return device_->upload<float>(std::vector<float>(element_count(grid), 1), grid);
  }

  std::unique_ptr<Device> device_;
  std::map<DType, Supply> supplies_;
};

}  // namespace

void benchmark_gemm(int threads, double seconds_each, const std::function<void(const Measurement&)>& report) {
  omp_set_num_threads(threads);  // For the peers.
  Bench bench(threads);
  // A shared machine can be slow for seconds on end, so each case's time is spread over the whole run.
  constexpr int sweeps = 4;
  const std::vector<Case> cases = all_cases();
  std::vector<std::vector<double>> best(cases.size());
  for (int sweep = 1; sweep <= sweeps; ++sweep) {
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const Measurement so_far = bench.measure(cases[i], seconds_each / sweeps, best[i]);
      if (sweep == sweeps) report(so_far);
    }
  }
}

}  // namespace tessera::bench
