#include "experts_benchmark.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <vector>

#include "median.hpp"
#include "tessera/models/deepseek.hpp"
#include "tessera/tensor.hpp"
#include "tessera/train/passes.hpp"

namespace tessera::bench {
namespace {

constexpr int ranks = 2;
constexpr double never = std::numeric_limits<double>::infinity();

/// Lowers `best` to the time from when all ranks start `work` until all have done it.
template <class Work>
void time_once(Rank& rank, double& best, const Work& work) {
  best = std::min(best, seconds_together(rank, work));
}

/// The time spent waiting for all-to-alls, averaged over the ranks, since the less loaded one waits longer.
double mean_exchange_wait(Rank& rank, const Timeline& timeline) {
  double seconds = 0;
  for (const Timeline::Span& span : timeline.spans) {
    if (span.track == Timeline::Track::wait && span.name.starts_with("all-to-all")) seconds += span.end - span.start;
  }
  const Array own = rank.device().full(DType::float32, {}, static_cast<float>(seconds));
  return item(from_local<float, P<" | unreduced(expert)">>(rank, {}, own)) / ranks;
}

template <class Measurement, class Program>
Measurement on_first_rank(const Program& program) {
  Measurement result;
  launch({{"expert", ranks}}, {.threads = ranks, .force_threads = true}, [&](Rank& rank) {
    const Measurement own = program(rank);
    if (rank.is_first()) result = own;
  });
  return result;
}

}  // namespace

std::optional<DispatchMeasurement> measure_dispatch(const Placement& placement, const DispatchShape& shape) {
  const std::int64_t tokens_per_rank = shape.tokens_per_rank, width = shape.width, experts = shape.experts,
                     top_k = shape.top_k;
  if (const Mesh mesh = Mesh::parse(placement.mesh); mesh.size() != mesh.size("expert"))
    throw InputError("dispatch: only the axis 'expert' exchanges tokens, and the mesh is " + to_string(mesh));
  std::optional<DispatchMeasurement> result;
  placement.run([&](Rank& rank) {
    const std::int64_t tokens = rank.mesh().size("expert") * tokens_per_rank;
    const auto x = random_normal<float, P<"token@expert embed">>(rank, {tokens, width}, 1);
    const auto scores = random_normal<float, P<"token@expert options">>(rank, {tokens, experts}, 2);
    const auto choices = tessera::top_k<"choice">(scores, top_k).choices;
    const auto weights = take_along(scores, choices);
    const Array from = rank.device().full(DType::float32, {tokens_per_rank * top_k * width}, 1);
    const Array to = rank.device().full(DType::float32, from.shape(), 0);

    double seconds = never;
    double copy_seconds = never;
    for (int round = 0; round < shape.rounds; ++round) {
      time_once(rank, seconds, [&] {
        const auto routing = plan_dispatch<P<"experts@expert">>(choices, experts);
        combine(dispatch(x, routing), weights, routing);
      });
      time_once(rank, copy_seconds, [&] { rank.device().run(detail::kernels::Copy{from.view(), to.view()}); });
    }
    const auto token_bytes = static_cast<double>(tokens * width) * sizeof(float);
    const auto rows = static_cast<double>(top_k);
    if (rank.is_first())
      result = {seconds, 2 * (1 + rows) * token_bytes / seconds, 2 * rows * token_bytes / copy_seconds};
  });
  return result;
}

OverlapMeasurement measure_overlap(const SimulatedLink& link) {
  const DeepSeekConfig config{
      .base = {.hidden_size = 256, .layers = 6},
      .experts = {.router = {.experts = 8, .top_k = 2}, .expert_width = 384, .shared_width = 384},
      .dense_layers = 0,
      .kv_lora_rank = 128};
  const TokenBatch batch = TokenData::synthetic({.vocabulary = config.base.vocab_size, .length = 256}).batch(0, 8);
  return on_first_rank<OverlapMeasurement>([&](Rank& rank) {
    const DeepSeek<> plain(rank, config);
    const DeepSeek<> split(rank, config, {.batch_split = true});
    initialize(plain, 1);
    initialize(split, 1);
    std::array<std::vector<double>, 4> seconds, waits;
    for (std::size_t round = 0; round < 9 * seconds.size(); ++round) {
      const std::size_t which = round % seconds.size();
      const auto timeline = std::make_shared<Timeline>();
      rank.device().record_to(timeline);
      rank.communicator().simulate(which % 2 == 1 ? link : SimulatedLink{});
      time_once(rank, seconds[which].emplace_back(never),
                [&] { accumulate_gradients(which < 2 ? plain : split, batch); });
      waits[which].push_back(mean_exchange_wait(rank, *timeline));
    }
    const auto times = [&](std::size_t first) {
      return ScheduleTimes{median(seconds[first]), median(seconds[first + 1]),
                           median(waits[first + 1]) - median(waits[first])};
    };
    return OverlapMeasurement{times(0), times(2)};
  });
}

}  // namespace tessera::bench
