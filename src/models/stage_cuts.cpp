#include "models/stage_cuts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "runtime/kernel_costs.hpp"
#include "runtime/peerless_transport.hpp"
#include "runtime/shape_device.hpp"

namespace tessera::detail {
namespace {

/// Adds up its kernels' estimated times, as an H100's if it stands for a GPU.
class CostingDevice final : public ShapeDevice {
 public:
  CostingDevice(const DevicePreferences& preferences, double& seconds)
      : preferences_(preferences),
        hardware_(preferences.tensor_cores ? Hardware() : cpu_hardware()),
        seconds_(seconds) {}

  DevicePreferences preferences() const override { return preferences_; }

 private:
  void execute(const kernels::Kernel& kernel) override {
    const double flops = usage().product_flops - std::exchange(flops_seen_, usage().product_flops);
    seconds_ += estimated_seconds(kernel, busiest_flops(kernel, flops), hardware_);
  }

  DevicePreferences preferences_;
  Hardware hardware_;
  double& seconds_;
  double flops_seen_ = 0;
};

}  // namespace

// The least sum of the chunks' squared costs. It is near the least maximum, and also evens out the other chunks.
std::vector<std::int64_t> balanced_cuts(const std::vector<double>& costs, std::int64_t chunks) {
  const std::int64_t pieces = std::ssize(costs);
  if (chunks < 1 || chunks > pieces) {
    throw LayoutError(Fault::indivisible, fmt::format("a pipeline of {} chunks cannot be cut from {} layers, an "
                                                      "embedding and a head. Use fewer stages or chunks.",
                                                      chunks, pieces - 2));
  }
  std::vector<double> before(pieces + 1), least(pieces + 1, std::numeric_limits<double>::infinity());
  std::partial_sum(costs.begin(), costs.end(), before.begin() + 1);
  least[0] = 0;
  std::vector<std::vector<std::int64_t>> starts(chunks, std::vector<std::int64_t>(pieces + 1));
  for (std::vector<std::int64_t>& start : starts) {
    for (std::int64_t end = pieces; end >= 0; --end) {
      least[end] = std::numeric_limits<double>::infinity();
      for (std::int64_t first = 0; first < end; ++first) {
        const double own = before[end] - before[first], total = least[first] + own * own;
        if (total >= least[end] * (1 - 1e-9)) continue;  // A tie spares the early stages, which hold most activations.
        least[end] = total;
        start[end] = first;
      }
    }
  }
  std::vector<std::int64_t> cuts(chunks);
  for (std::int64_t chunk = chunks - 1, end = pieces; chunk >= 0; end = starts[chunk--][end])
    cuts[chunk] = end - starts[chunk][end];
  --cuts.front();
  --cuts.back();
  return cuts;
}

ModelOptions with_pipeline_cuts(
    Rank& rank, ModelOptions options, std::int64_t max_positions,
    const std::function<std::unique_ptr<LanguageModel>(Rank&, const ModelOptions&)>& build) {
  PipelineOptions& pipeline = options.decoder.pipeline;
  const Mesh& mesh = rank.mesh();
  if (mesh.stages() == 1 || !pipeline.cuts.empty() || pipeline.last_stage_only || rank.tape().making_objective)
    return options;
  double seconds = 0;
  Rank one_stage(mesh.with_size(Mesh::stage_axis, 1), 0,
                 std::make_unique<CostingDevice>(rank.device().preferences(), seconds),
                 std::make_unique<PeerlessTransport>());
  const std::unique_ptr<LanguageModel> twin = build(one_stage, options);
  initialize(*twin, 0);
  const TokenBatch rows{
      .rows = Batch::share_of(one_stage).count,
      .length = max_positions > 0 ? std::min(pipeline.row_length, max_positions) : pipeline.row_length,
      .contents = TokenBatch::Contents::shape};
  std::vector<double> costs;
  seconds = 0;
  twin->run_pieces(Batch(one_stage, rows), [&] { costs.push_back(std::exchange(seconds, 0)); });
  if (!costs.empty()) pipeline.cuts = balanced_cuts(costs, std::int64_t{mesh.stages()} * pipeline.chunks_per_stage);
  return options;
}

}  // namespace tessera::detail
