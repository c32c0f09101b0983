// The products of a layer of experts, against a loop of one product per expert.

#include <numeric>

#include "contests.hpp"
#include "onednn_peer.hpp"

namespace tessera::bench {
namespace {

using detail::View;
namespace kernels = detail::kernels;

constexpr std::int64_t experts = 64;
constexpr std::int64_t narrow = 768, wide = 2048;

enum class Load : std::uint8_t { even, skewed };

struct GroupedCase {
  std::int64_t m, n, k;
  Pass pass = forward;
  Load load = Load::even;
  DType weights = DType::e4m3;

  bool fp8() const { return weights == DType::e4m3; }
  DType inputs() const { return usual_inputs(weights, pass, m); }
  std::int64_t rows() const { return m * experts; }
};

/// Under a skewed load the i-th busiest expert has rows in proportion to 1 / i^2, so the busiest has three fifths.
std::vector<std::int32_t> group_sizes(const GroupedCase& problem) {
  std::vector<std::int32_t> sizes(experts, static_cast<std::int32_t>(problem.m));
  if (problem.load == Load::even) return sizes;
  double total = 0;
  for (std::int64_t i = 1; i <= experts; ++i) total += 1 / static_cast<double>(i * i);
  constexpr std::int64_t stride = 37;  // Scatters the busy experts among the others.
  for (std::int64_t i = 1; i <= experts; ++i) {
    const double share = 1 / (static_cast<double>(i * i) * total);
    sizes[i * stride % experts] = static_cast<std::int32_t>(share * static_cast<double>(problem.rows()));
  }
  sizes[stride] += static_cast<std::int32_t>(problem.rows()) - std::reduce(sizes.begin(), sizes.end());
  return sizes;
}

/// One expert's product, for a peer.
struct PeerProduct {
  View a, b, out;
};

/// `ours(sizes)` is tessera's kernel, and `theirs(type)(expert, first_row, rows)` is one step of a peer's loop.
template <class Ours, class Theirs>
Contest contest_of(std::string_view kernel, const GroupedCase& problem, const Granularity& scales, Workbench& bench,
                   const Array& out, const Ours& ours, const Theirs& theirs) {
  const std::vector<std::int32_t> sizes = group_sizes(problem);
  const Array stored_sizes = bench.device().upload<std::int32_t>(sizes, {experts});
  Contest contest{.row = {.kernel = kernel,
                          .weights = problem.fp8() ? "fp8" : "bfloat16",
                          .inputs = to_string(problem.inputs()),
                          .pass = problem.pass.name,
                          .scales = problem.fp8() ? scales.name : "none",
                          .load = problem.load == Load::even ? "even" : "skewed",
                          .m = problem.m,
                          .n = problem.n,
                          .k = problem.k,
                          .groups = experts},
                  .arrays = {out, stored_sizes},
                  .rounds = 1};
  contest.contestants.push_back(
      {"tessera", [&bench, grouped = ours(stored_sizes.view())] { bench.device().run(grouped); }});

  for (const DType type : onednn_types()) {
    const auto product_of = theirs(type);
    std::vector<std::vector<Peer>> peers;  // [expert][kind]
    std::vector<std::byte*> right_operands;
    for (std::int64_t expert = 0, first = 0; expert < experts; first += sizes[expert++]) {
      const PeerProduct product = product_of(expert, first, sizes[expert]);
      peers.push_back(onednn_peers(product.a, product.b, product.out));
      right_operands.push_back(product.b.data());
    }
    for (std::size_t kind = 0; kind < peers[0].size(); ++kind) {
      const auto loop = [=] {
        for (std::int64_t expert = 0; expert < experts; ++expert) peers[expert][kind].multiply(right_operands[expert]);
      };
      contest.contestants.push_back({peers[0][kind].name, loop, type});
    }
  }
  return contest;
}

Contest gmm_contest(const GroupedCase& problem, Workbench& bench) {
  const Dims a_shape{problem.rows(), problem.k};
  kernels::Matrix a{bench.next(problem.inputs(), a_shape)};
  kernels::Matrix b{bench.next(problem.weights, {experts, problem.k, problem.n}, problem.pass.b_transposed)};
  if (size_of(a.values.dtype) == 1) a = bench.scaled(a.values, squares.of_inputs());
  if (problem.fp8()) b = bench.scaled(b.values, squares.block);
  const Array out = bench.device().empty(DType::float32, {problem.rows(), problem.n});
  return contest_of(
      "gmm", problem, squares, bench, out,
      [&](const View& sizes) { return kernels::GroupedGemm{a, b, sizes, out.view()}; },
      [&](DType type) {
        return [&, type, peer_a = bench.next(type, a_shape)](std::int64_t, std::int64_t first, std::int64_t rows) {
          return PeerProduct{peer_a.slice(0, first, rows),
                             bench.next(type, {problem.k, problem.n}, problem.pass.b_transposed),
                             out.view().slice(0, first, rows)};
        };
      });
}

Contest tgmm_contest(const GroupedCase& problem, Workbench& bench) {
  const Dims a_shape{problem.n, problem.rows()}, b_shape{problem.rows(), problem.k};
  kernels::Matrix a{bench.next(problem.inputs(), a_shape, true)};
  kernels::Matrix b{bench.next(problem.weights, b_shape)};
  if (problem.fp8()) {
    a = bench.scaled(a.values, ScaleBlock::per_row());
    b = bench.scaled(b.values, per_channel.block);
  }
  const Array out = bench.device().empty(DType::float32, {experts, problem.n, problem.k});
  return contest_of(
      "tgmm", problem, per_channel, bench, out,
      [&](const View& sizes) { return kernels::TransposedGroupedGemm{a, b, sizes, out.view()}; },
      [&](DType type) {
        const View peer_a = bench.next(type, a_shape, true), peer_b = bench.next(type, b_shape);
        return [=](std::int64_t expert, std::int64_t first, std::int64_t rows) {
          return PeerProduct{peer_a.slice(1, first, rows), peer_b.slice(0, first, rows), out.view().at(expert)};
        };
      });
}

}  // namespace

std::vector<ContestMaker> gmm_contests() {
  return makers_of<GroupedCase>({{1, narrow, wide},
                                 {8, narrow, wide},
                                 {8, wide, narrow},
                                 {8, wide, narrow, input_gradient},
                                 {16, narrow, wide},
                                 {256, narrow, wide},
                                 {256, wide, narrow, input_gradient},
                                 {256, narrow, wide, forward, Load::skewed},
                                 {8, narrow, wide, forward, Load::even, DType::bfloat16}},
                                gmm_contest);
}

std::vector<ContestMaker> tgmm_contests() {
  return makers_of<GroupedCase>({{8, narrow, wide, weight_gradient},
                                 {256, narrow, wide, weight_gradient},
                                 {256, narrow, wide, weight_gradient, Load::skewed},
                                 {8, narrow, wide, weight_gradient, Load::even, DType::bfloat16}},
                                tgmm_contest);
}

}  // namespace tessera::bench
