// The kernels on a caller's stream, memory and communicator.

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <future>

#include "emulator/emulator.hpp"
#include "raw/dispatch_trial.hpp"
#include "support/catch.hpp"
#include "tessera/cuda.hpp"

namespace tessera::test {
namespace {

TEST_CASE("A product is queued on the caller's stream, and the host does not wait") {
  cudaSetDevice(0);  // A thread that has chosen no GPU would be left on the last one that it used.
  const auto caller = make_cuda_device(2);
  const auto device = make_cuda_device(2, caller->cuda_stream().value());
  CHECK(device->cuda_stream() == caller->cuda_stream());

  // None of this has run when the product is queued.
  const Array x = caller->full(DType::bfloat16, {16, 128}, 448), w = caller->full(DType::bfloat16, {2, 8, 128}, 2);
  const Array codes = caller->empty(DType::e4m3, {16, 128}), scales = caller->empty(DType::float32, {16});
  const Array weights = caller->convert(w, DType::e4m3), sizes = caller->full(DType::int32, {2}, 8);
  const Array out = caller->empty(DType::float32, {16, 8});
  const auto raw_of = [&](const Array& array) { return raw::buffer_of(*caller, array); };
  const std::int64_t copies = emulator::counters().copies_to_host, waits = emulator::counters().blocking_waits;
  raw::quantize(*device, raw_of(x), raw_of(codes), raw_of(scales), {1, 128});
  raw::grouped_gemm(*device, {raw_of(codes), raw_of(scales), {1, 128}}, raw_of(weights).transposed(), raw_of(sizes),
                    raw_of(out));
  CHECK(emulator::counters().copies_to_host == copies);
  CHECK(emulator::counters().blocking_waits == waits);
  CHECK(caller->download<float>(out) == std::vector(128, 448.0F * 2 * 128));
  CHECK(emulator::take_violations().empty());
}

TEST_CASE("Memory or a stream of another place is refused") {
  cudaSetDevice(0);
  const auto first = make_cuda_device(0), second = make_cuda_device(1);
  const Array here = first->full(DType::float32, {2, 2}, 1), there = second->full(DType::float32, {2, 2}, 1);
  const std::vector on_host(4, 1.0F);
  const auto multiply = [&](const float* data) {
    const raw::ConstBuffer matrix{data, DType::float32, {2, 2}};
    raw::gemm(*first, matrix, matrix, raw::buffer_of(*first, here));
  };
  CHECK_THROWS_WITH(multiply(there.data<float>()), says("a is on GPU 1, but the device computes on GPU 0"));
  CHECK_THROWS_WITH(multiply(on_host.data()), says("a is on the host"));
  CHECK_THROWS_WITH(make_cuda_device(0, second->cuda_stream().value()), says("the stream belongs to GPU 1"));
}

/// Returns whether the thread's own choice of GPU stayed.
bool dispatch_on_own_communicator(const ncclUniqueId& id, int index) {
  cudaSetDevice(3 - index);
  const auto caller = make_cuda_device(3 - index);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  ncclComm_t communicator = nullptr;
  expect(ncclCommInitRankConfig(&communicator, 2, id, index, &config) == ncclSuccess, "a communicator");
  cudaSetDevice(5);
  OwnedRank rank = join_mesh(communicator, caller->cuda_stream().value(), {{"expert", 2}});
  expect(rank->index() == index && rank->device().cuda_stream() == caller->cuda_stream(), "the caller's place");
  try_dispatches(*rank, {"expert"}, 4);
  int meanwhile = 0, afterwards = 0;
  cudaGetDevice(&meanwhile);
  rank.close();
  cudaGetDevice(&afterwards);
  return ncclCommDestroy(communicator) == ncclSuccess && meanwhile == 5 && afterwards == 5;
}

TEST_CASE("A rank that the caller keeps dispatches on its NCCL communicator and stream") {
  ncclUniqueId id{};
  ncclGetUniqueId(&id);
  auto first = std::async(std::launch::async, dispatch_on_own_communicator, id, 0),
       second = std::async(std::launch::async, dispatch_on_own_communicator, id, 1);
  CHECK(first.get());
  CHECK(second.get());
  CHECK_THROWS_WITH(join_mesh(nullptr, nullptr, {}), says("communicator is null"));
}

}  // namespace
}  // namespace tessera::test
