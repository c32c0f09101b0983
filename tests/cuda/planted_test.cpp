// The emulator must catch what a GPU would punish. Each case passes without its fault, and fails with it.

#include <cublasLt.h>
#include <cuda_runtime.h>

#include <numeric>

#include "cuda/device.hpp"
#include "cuda/gemm/lt.hpp"
#include "emulator/emulator.hpp"
#include "models/golden_case.hpp"
#include "support/catch.hpp"
#include "support/narrow_types.hpp"
#include "tessera/tessera.hpp"

namespace tessera::test {
namespace {

using emulator::Planted;

/// Empty if `check` returns true, throws nothing and breaks no rule. Otherwise it says which it did.
std::string outcome(const emulator::Settings& settings, const std::function<bool()>& check) {
  const emulator::With machine(settings);
  std::string found;
  try {
    if (!check()) found = "wrong values";
  } catch (const Error& error) {
    found = error.what();
  }
  const std::vector<std::string> violations = emulator::take_violations();
  return violations.empty() ? found : violations[0];
}

std::string with_planted(Planted fault, const std::function<bool()>& check, bool backwards = false) {
  REQUIRE(outcome({.backwards = backwards}, check).empty());
  return outcome({.backwards = backwards, .planted = fault}, check);
}

std::vector<float> counting(std::int64_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  return values;
}

/// Whether `program` returns true on both of two ranks.
std::function<bool()> on_two_gpus(const std::function<bool(Rank&)>& program) {
  return [=] {
    std::atomic<bool> right = true;
    launch({{"data", 2}},
           {.deadline = Deadline(emulator::settings().planted == Planted::skipped_empty_send ? 2 : 120),
            .device = DeviceKind::cuda},
           [&](Rank& rank) { right = program(rank) && right; });
    return right.load();
  };
}

TEST_CASE("A missing barrier is caught, in either order of the threads") {
  const bool backwards = GENERATE(false, true);
  const auto long_sum = [] {
    const auto device = make_cuda_device();
    const Array x = device->upload<float>(counting(4096), {1, 4096, 1}), sum = device->empty(DType::float32, {1, 1});
    device->run(kernels::Reduce{Reduction::sum, x.view(), sum.view()});
    return device->download<float>(sum)[0] == 2048.0F * 4097;
  };
  const auto transposition = [] {
    const auto device = make_cuda_device();
    const Array x = device->upload<float>(counting(4096), {64, 64}), turned = device->empty(DType::float32, {64, 64});
    device->run(kernels::Copy{x.view().transposed(), turned.view()});
    return device->download<float>(turned)[63] == 63 * 64 + 1 && device->download<float>(turned)[4032] == 64;
  };
  CHECK(with_planted(Planted::missing_barrier, transposition, backwards) == "wrong values");
  // Backwards, the thread that writes the sum happens to come last.
  if (!backwards) CHECK(with_planted(Planted::missing_barrier, long_sum) == "wrong values");
}

TEST_CASE("A wrong scale layout is caught") {
  const auto tiled_product = [] {
    const auto multiply = [](Device& device) {
      const Array x = device.full(DType::e4m3, {8, 768}, 1), w = device.full(DType::e4m3, {256, 768}, 1);
      const Array of_x = device.upload<float>(counting(48), {8, 6}), of_w = device.upload<float>(counting(12), {2, 6});
      const Array out = device.empty(DType::float32, {8, 256});
      device.run(kernels::Gemm{{x.view(), of_x.view(), {1, 128}},
                               kernels::Matrix{w.view(), of_w.view(), {128, 128}}.transposed(),
                               out.view()});
      return device.download<float>(out);
    };
    return multiply(*make_cuda_device()) == multiply(*make_cpu_device(1));
  };
  CHECK(with_planted(Planted::row_major_scales, tiled_product) == "wrong values");
}

TEST_CASE("A missing wait between the streams is caught, either way") {
  const auto sum = on_two_gpus([](Rank& rank) {
    Device& device = rank.device();
    const Array total = rank.communicator().all_reduce(device.full(DType::float32, {3}, 1), {"data"}).wait();
    return device.download<float>(total) == std::vector(3, 2.0F);
  });
  CHECK_THAT(with_planted(Planted::transfer_skips_wait, sum), says("without waiting for the stream that makes it"));
  CHECK_THAT(with_planted(Planted::compute_skips_wait, sum), says("freed without waiting for a stream that uses it"));
}

TEST_CASE("A missing wait is caught on the gradients' stream too") {
  const auto backward_pass = on_two_gpus([](Rank& rank) {
    const Qwen3<> model(rank, {.hidden_size = 256, .intermediate_size = 256, .layers = 1, .heads = 2, .kv_heads = 1});
    initialize(model, 1);
    return accumulate_gradients(model, random_batch(2, 2)) > 0;
  });
  CHECK_THAT(with_planted(Planted::gradient_sum_skips_wait, backward_pass), says("without waiting"));
  CHECK_THAT(outcome({.planted = Planted::compute_skips_gradient_sum}, backward_pass), says("without waiting"));
}

TEST_CASE("Ranks that disagree on a size are named, whatever NCCL makes of it") {
  const auto mismatch = GENERATE(emulator::Mismatch::hangs, emulator::Mismatch::gives_garbage);
  const auto message = [mismatch](const std::function<Transfer(Communicator&, const Array&)>& start) {
    return outcome({.mismatch = mismatch}, on_two_gpus([&](Rank& rank) {
                     const Array own = rank.device().full(DType::float32, {4 + 2 * rank.index()}, 1);
                     return !rank.device().download<float>(start(rank.communicator(), own).wait()).empty();
                   }));
  };
  CHECK_THAT(message([](Communicator& ranks, const Array& own) { return ranks.all_reduce(own, {"data"}); }),
             says("rank 0 is in all-reduce of 4 float32 over data, and rank 1 in all-reduce of 6 float32"));
  CHECK_THAT(message([](Communicator& ranks, const Array& own) { return ranks.all_to_all(own, {"data"}); }),
             says("ranks disagree") && (says("rank 0 sends 2 float32") || says("rank 1 sends 3 float32")));
}

TEST_CASE("A skipped empty send is caught, whether or not another message follows") {
  const int rounds = GENERATE(1, 2);
  const auto exchange = on_two_gpus([rounds](Rank& rank) {
    // The first rank has nothing for the second.
    const std::int64_t out = rank.is_first() ? 0 : 1;
    const Array input = rank.device().full(DType::float32, {1 + out}, 5);
    Communicator& communicator = rank.communicator();
    Array got = communicator.all_to_all(input, {"data"}, {1, out}, {1 - out, 1}).wait();
    if (rounds == 2) got = communicator.all_to_all(rank.device().full(DType::float32, {2}, 5), {"data"}).wait();
    return rank.device().download<float>(got).back() == 5;
  });
  CHECK_THAT(with_planted(Planted::skipped_empty_send, exchange), says("float32 over data did not finish within 2 s"));
}

TEST_CASE("An asynchronous error of NCCL's ends the run before the deadline") {
  const auto barrier = on_two_gpus([](Rank& rank) {
    rank.barrier();
    return true;
  });
  CHECK_THAT(with_planted(Planted::failing_network, barrier), says("NCCL failed in") && says("network error"));
}

__global__ void write_at(float* data, int index) { data[index] = 0; }

__global__ void skip_barrier(float* /*data*/, int thread) {
  if (static_cast<int>(threadIdx.x) != thread) __syncthreads();
}

TEST_CASE("A kernel that writes beyond an array, or skips a barrier, is caught") {
  const auto run = [](void (*kernel)(float*, int), int argument) {
    return outcome({}, [=] {
      const auto device = make_cuda_device();
      const cudaLaunchConfig_t config{dim3(1), dim3(64), 0, device->cuda_stream().value()};
      cudaLaunchKernelEx(&config, kernel, device->empty(DType::float32, {1}).view().data<float>(), argument);
      device->synchronize();
      return true;
    });
  };
  CHECK(run(skip_barrier, 64).empty());
  CHECK_THAT(run(skip_barrier, 5), says("that others skip"));
#ifndef __SANITIZE_ADDRESS__
  CHECK(run(write_at, 0).empty());
  CHECK_THAT(run(write_at, 1), says("wrote beyond an array"));
#endif
}

TEST_CASE("Whatever the library's check of cuBLASLt's rules lets through, the stand-in takes") {
  namespace cuda = detail::cuda;
  Dice dice(1);
  int taken = 0, refused = 0;
  for (const int capability : {80, 89, 90, 100}) {
    const emulator::With generation({.capability = capability});
    cuda::CudaDevice device(0, std::nullopt, false);
    const Array room = device.full(DType::float32, {3, 8192}, 0);
    for (int round = 0; round < 3000; ++round) {
      const auto rarely = [&](auto unusual, auto usual) { return dice.between(0, 15) == 0 ? unusual : usual; };
      const DType dtype = dice.one_of({DType::e4m3, DType::e4m3, DType::e5m2, DType::bfloat16, DType::float32});
      const auto scaling =
          rarely(cuda::LtScaling::lines, dice.one_of({cuda::LtScaling::scalar, cuda::LtScaling::tiles}));
      const auto matrix = [&](int index, DType own) {
        const bool scaled = size_of(own) == 1 || rarely(true, false);
        return cuda::LtMatrix{room.view().at(index).data() + rarely(8, 0),
                              own,
                              rarely(36, 48),
                              0,
                              rarely(false, true),
                              scaled ? rarely(cuda::LtScaling::blocks, scaling) : cuda::LtScaling::scalar,
                              scaled ? room.data<float>() + rarely(1, 0) : nullptr};
      };
      const cuda::LtProblem problem{1,
                                    rarely(6, 8),
                                    rarely(3, 8),
                                    rarely(24, 32),
                                    matrix(0, dtype),
                                    matrix(1, rarely(DType::e4m3, dtype)),
                                    matrix(2, dice.one_of({DType::float32, DType::bfloat16}))};
      if (cuda::broken_rule(problem, capability) == nullptr) {
        taken += device.context().products->start(problem, device.context()) ? 1 : 0;
      } else if (++refused % 100 == 0) {
        CHECK_THROWS_WITH(device.context().products->start(problem, device.context()),
                          says("cuBLASLt cannot multiply"));
      }
    }
    device.synchronize();
  }
  CHECK(taken > 1000);
  CHECK(refused > 1000);
}

TEST_CASE("The stand-in refuses what cuBLASLt's manual does") {
  const auto complaint = [](cudaDataType type, std::int64_t k, cublasOperation_t of_a) {
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatrixLayout_t operand = nullptr, out = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &of_a, sizeof of_a);
    cublasLtMatrixLayoutCreate(&operand, type, k, k, k);
    cublasLtMatrixLayoutCreate(&out, CUDA_R_32F, k, k, k);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    cublasLtMatmulAlgoGetHeuristic(nullptr, operation, operand, operand, out, out, preference, 1, &best, &found);
    cublasLtMatmulPreferenceDestroy(preference);
    cublasLtMatrixLayoutDestroy(out);
    cublasLtMatrixLayoutDestroy(operand);
    cublasLtMatmulDescDestroy(operation);
    return outcome({}, [found] { return found == 1; });
  };
  CHECK(complaint(CUDA_R_8F_E4M3, 32, CUBLAS_OP_T).empty());
  CHECK_THAT(complaint(CUDA_R_8F_E4M3, 24, CUBLAS_OP_T), says("multiple of 16 bytes"));
  CHECK_THAT(complaint(CUDA_R_8F_E4M3, 32, CUBLAS_OP_N), says("TN only"));
  CHECK_THAT(complaint(CUDA_R_8F_E5M2, 32, CUBLAS_OP_T), says("e5m2 cannot meet e5m2"));
}

}  // namespace
}  // namespace tessera::test
