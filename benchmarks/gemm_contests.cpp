// The products of one linear layer.

#include "contests.hpp"
#include "onednn_peer.hpp"

namespace tessera::bench {
namespace {

using detail::View;

struct GemmCase {
  std::int64_t m, n, k;
  DType weights;
  Pass pass = forward;
  Granularity scales = squares;
  DType inputs = usual_inputs(weights, pass, m);
};

std::vector<GemmCase> all_cases() {
  std::vector<GemmCase> cases;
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
  cases.push_back({512, 2048, 2048, DType::e4m3, weight_gradient, strips});
  for (const Pass& pass : {forward, input_gradient})
    cases.push_back({512, 2048, 2048, DType::e4m3, pass, squares, DType::bfloat16});
  return cases;
}

Contest contest_for(const GemmCase& problem, Workbench& bench) {
  const bool fp8 = problem.weights == DType::e4m3;
  const auto left = [&](DType dtype) { return bench.next(dtype, {problem.m, problem.k}, problem.pass.a_transposed); };
  const auto right = [problem, &bench](DType dtype) {
    return bench.next(dtype, {problem.k, problem.n}, problem.pass.b_transposed);
  };
  // With few rows, as in decoding, every call gets weights that are in no cache.
  const bool cold = problem.m <= most_decoding_rows;

  const Array out = bench.device().empty(DType::float32, {problem.m, problem.n});
  detail::kernels::Gemm gemm{{left(problem.inputs)}, {right(problem.weights)}, out.view()};
  if (size_of(gemm.a.values.dtype) == 1) gemm.a = bench.scaled(gemm.a.values, problem.scales.of_inputs());
  if (fp8) gemm.b = bench.scaled(gemm.b.values, problem.scales.block);

  Contest contest{.row = {.kernel = "gemm",
                          .weights = fp8 ? "fp8" : "bfloat16",
                          .inputs = to_string(problem.inputs),
                          .pass = problem.pass.name,
                          .scales = fp8 ? problem.scales.name : "none",
                          .m = problem.m,
                          .n = problem.n,
                          .k = problem.k},
                  .arrays = {out}};
  contest.contestants.push_back({"tessera", [=, &bench]() mutable {
                                   if (cold) gemm.b.values = right(problem.weights);
                                   bench.device().run(gemm);
                                 }});
  for (const DType type : onednn_types()) {
    const View peer_b = right(type);
    for (const Peer& peer : onednn_peers(left(type), peer_b, out.view())) {
      contest.contestants.push_back({peer.name, [=] { peer.multiply((cold ? right(type) : peer_b).data()); }, type});
    }
  }
  return contest;
}

}  // namespace

std::vector<ContestMaker> gemm_contests() { return makers_of(all_cases(), contest_for); }

}  // namespace tessera::bench
