#include "own_benchmarks.hpp"

#include <iostream>

#include "contests.hpp"
#include "named_model.hpp"
#include "peak.hpp"
#include "tessera/models/create_model.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/tensor.hpp"
#include "tessera/train/adamw.hpp"
#include "tessera/train/passes.hpp"

namespace tessera::bench {
namespace {

namespace kernels = detail::kernels;

double median_when_paced(const OwnBenchmark& benchmark, Rank& rank, const std::function<void()>& work) {
  std::vector<double> seconds;
  for (int round = 0; round <= benchmark.rounds; ++round) {
    std::string line;
    if (round > 0 && rank.is_first() && !std::getline(std::cin, line))
      throw InputError("--paced: the input ended before round " + std::to_string(round));
    seconds.push_back(seconds_together(rank, work));
    if (rank.is_first()) benchmark.report({round == 0 ? "warm-up" : "round", {{"seconds", seconds.back()}}});
  }
  return median({seconds.begin() + 1, seconds.end()});
}

/// Times `work`, and reports it with the rate of its products and the figures that `more` gives for the time.
template <class Work, class More>
void report_compute(const OwnBenchmark& benchmark, Rank& rank, const char* name, bool on_units, const Work& work,
                    const More& more) {
  double flops = 0;
  const auto counted = [&] {
    const double before = rank.device().usage().product_flops;
    work();
    flops = rank.device().usage().product_flops - before;
  };
  const double seconds =
      benchmark.paced ? median_when_paced(benchmark, rank, counted) : median_seconds(rank, benchmark.rounds, counted);
  Result result{name, more(seconds)};
  const double gigaflops = flops / seconds / 1e9;
  result.figures.insert(
      result.figures.begin(),
      {{"seconds", seconds}, {"threads_per_rank", rank.device().threads()}, {"gigaflops_per_rank", gigaflops}});
  result.figures.emplace_back("array_mib_per_rank", static_cast<double>(rank.device().usage().peak_bytes) / (1 << 20));
  std::optional<double> peak = benchmark.peak_gigaflops;
  if (benchmark.placement.kind() == DeviceKind::cpu) {
    result.figures.emplace_back("bfloat16_units", has_bfloat16_units() ? 1 : 0);
    // All ranks measure at once, as they have computed.
    const auto measured = peak ? std::nullopt : measure_peak_flops(rank.device().threads(), on_units);
    if (measured) peak = *measured / 1e9;
  }
  if (peak)
    result.figures.insert(result.figures.end(),
                          {{"peak_gigaflops_per_rank", *peak}, {"share_of_peak", gigaflops / *peak}});
  if (rank.is_first()) benchmark.report(result);
}

Array noise(Device& device, DType dtype, const Dims& shape) {
  const Array values = device.empty(DType::float32, shape);
  device.run(kernels::RandomNormal{
      .out = values.view(), .origin = Box::whole(shape).origin, .whole = shape, .seed = 1, .deviation = 1});
  return device.convert(values, dtype);
}

}  // namespace

void time_step(const OwnBenchmark& benchmark, const StepShape& shape) {
  const ModelConfig config = ModelRegistry().with_settings(config_named(shape.model), shape.settings);
  const auto data =
      TokenData::synthetic({.vocabulary = ModelRegistry().describe(config).vocab_size, .length = shape.length});
  const ModelOptions options{.compute = shape.dtype == "bfloat16" ? DType::bfloat16 : DType::float32,
                             .decoder = {.recompute = shape.remat,
                                         .balance_weight = 0,  // As the peer.
                                         .bias_rate = 0,
                                         .recipe = Recipe::named(shape.recipe)}};
  benchmark.placement.run([&](Rank& rank) {
    const auto model = create_model(rank, config, options);
    initialize(*model, 1);
    AdamW optimizer(*model, {.zero1 = shape.zero1});
    std::int64_t steps = 0;
    const auto step = [&] {
      accumulate_gradients(*model, data.training_batch(shape.batch * steps++, shape.batch, std::nullopt));
      model->finish_step(optimizer.step(1e-4).applied);
    };
    step();  // The second starts to prefetch, so the third is the first typical one.
    report_compute(benchmark, rank, "step", options.compute == DType::bfloat16, step, [&](double seconds) {
      const double speed = static_cast<double>(shape.batch * shape.length) / seconds;
      return decltype(Result::figures){{"tokens_per_s", speed}, {"tokens_per_s_per_rank", speed / rank.mesh().size()}};
    });
  });
}

void time_product(const OwnBenchmark& benchmark, const ProductShape& shape) {
  const DType stored = shape.weights == "fp8"        ? DType::e4m3
                       : shape.weights == "bfloat16" ? DType::bfloat16
                                                     : DType::float32;
  const std::int64_t groups = std::max<std::int64_t>(shape.groups, 1);
  benchmark.placement.run([&](Rank& rank) {
    Device& device = rank.device();
    // Tensor cores take two operands of one type. Elsewhere, only decoding leaves activations as they are.
    const bool alike = device.preferences().tensor_cores || stored == DType::bfloat16 || shape.m > most_decoding_rows;
    const Array x = noise(device, alike ? stored : DType::float32, {groups * shape.m, shape.k});
    const Array w = noise(device, stored, {groups, shape.n, shape.k}),
                out = device.empty(DType::float32, {groups * shape.m, shape.n});
    const std::vector rows(groups, static_cast<std::int32_t>(shape.m));
    const Array sizes = device.upload<std::int32_t>(rows, {groups});
    const Array scales = device.full(DType::float32, {groups, 1, shape.n}, 1);
    const kernels::Matrix left{x.view(), {}, {}};
    kernels::Matrix right{w.view().transposed(), {}, {}};
    if (stored == DType::e4m3) right = {right.values, scales.view(), ScaleBlock::per_column()};
    const auto multiply = [&] {
      if (shape.groups == 0) return device.run(kernels::Gemm{left, right.at(0), out.view()});
      device.run(kernels::GroupedGemm{left, right, sizes.view(), out.view(), rows.data()});
    };
    report_compute(
        benchmark, rank, shape.groups == 0 ? "gemm" : "gmm", x.dtype() != DType::float32, multiply,
        [&](double seconds) {
          return decltype(Result::figures){{"weight_gigabytes_per_s", static_cast<double>(w.bytes()) / seconds / 1e9}};
        });
  });
}

void time_collectives(const OwnBenchmark& benchmark, std::int64_t bytes) {
  if (Mesh::parse(benchmark.placement.mesh).size() == 1) throw InputError("collectives need a --mesh of several ranks");
  benchmark.placement.run([&](Rank& rank) {
    Communicator& peers = rank.communicator();
    for (const Name& axis : rank.mesh().active_axes()) {
      const std::int64_t members = rank.mesh().size(axis), part = std::max<std::int64_t>(bytes / 4 / members, 1);
      const Array whole = rank.device().full(DType::float32, {members * part}, 1);
      const std::pair<const char*, std::function<Transfer()>> kinds[] = {
          {"all-reduce", [&] { return peers.all_reduce(whole, {axis}); }},
          {"all-gather", [&] { return peers.all_gather(whole.flat_part(0, part), {axis}); }},
          {"reduce-scatter", [&] { return peers.reduce_scatter(whole, {axis}); }},
          {"all-to-all", [&] { return peers.all_to_all(whole, {axis}); }}};
      for (const auto& kind : kinds) {
        double sent = 0;
        const double seconds = median_seconds(rank, benchmark.rounds, [&] {
          peers.reset_traffic();
          kind.second().wait();
          sent = static_cast<double>(peers.bytes_sent(axis));
        });
        if (!rank.is_first()) continue;
        benchmark.report({kind.first + (" over " + to_string(axis)),
                          {{"seconds", seconds}, {"bytes_sent", sent}, {"gigabytes_per_s", sent / seconds / 1e9}}});
      }
    }
  });
}

void time_operation(const OwnBenchmark& benchmark) {
  constexpr int chain = 100, chains = 200;
  benchmark.placement.run([&](Rank& rank) {
    const auto x = random_normal<float, P<"row column">>(rank, {4, 4}, 1);
    const auto w = track(x * 0.0F + 1.0F);
    const double seconds = median_seconds(rank, benchmark.rounds, [&] {
      for (int i = 0; i < chains; ++i) {
        auto y = x;
        for (int j = 0; j < chain; ++j) y = y * w;
        backward(y, x);
      }
    });
    if (rank.is_first()) benchmark.report({"multiply", {{"microseconds", seconds / (chain * chains) * 1e6}}});
  });
}

}  // namespace tessera::bench
