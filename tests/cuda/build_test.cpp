// What can be asked of the real libraries without a GPU.

#include <dlfcn.h>

#include "cuda/nccl/library.hpp"
#include "support/program.hpp"
#ifdef TESSERA_CUDA_DRIVER_STUB
#include "cuda/attention/cudnn.hpp"

// cuDNN's front end looks up the runtime's functions by name, and asks them which GPU it has. The linker sends it here.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" void* __real_dlsym(void* library, const char* name);
extern "C" void* __wrap_dlsym(void* library, const char* name) {
  const auto first_gpu = [](int* ordinal) { return *ordinal = 0, cudaSuccess; };
  const auto hopper = [](cudaDeviceProp* properties, int /*ordinal*/) {
    *properties = {};
    properties->major = 9;
    return cudaSuccess;
  };
  if (name == std::string_view("cudaGetDevice")) return reinterpret_cast<void*>(+first_gpu);
  if (name == std::string_view("cudaGetDeviceProperties")) return reinterpret_cast<void*>(+hopper);
  return __real_dlsym(library, name);
}
// NOLINTEND(bugprone-reserved-identifier)
#endif

namespace tessera::test {
namespace {

TEST_CASE("With no GPU to see, the program runs on the CPU, and says why it cannot use CUDA") {
  const Words run =
      Words{"env", "CUDA_VISIBLE_DEVICES="} +
      program({"eval", "--model", "data/models/qwen3", "--data", "data/models/qwen3/tokens.npy", "--mesh", "data=2"});
  CHECK(Process(run).wait().status == 0);
  const Outcome refused = Process(run + Words{"--device", "cuda"}).wait();
  CHECK(refused.status == 2);
  CHECK_THAT(refused.err,
             (says("no NVIDIA driver is installed") || says("there is no GPU")) && says("still runs on the CPU"));
}

TEST_CASE("NCCL loads, and has every function that is used") {
  int version = 0;
  CHECK(detail::cuda::nccl().get_version(&version) == ncclSuccess);
  CHECK(version >= NCCL_VERSION(2, 28, 0));
}

#ifdef TESSERA_CUDA_DRIVER_STUB
TEST_CASE("cuDNN has engines for the models' attention on an H100") {
  REQUIRE(dlopen(TESSERA_CUDA_DRIVER_STUB, RTLD_NOW | RTLD_GLOBAL) != nullptr);
  const std::string h100 =
      R"({"deviceVer": 900, "multiProcessorCount": 132, "warpSize": 32, "maxSharedMemoryPerBlock": 49152,
      "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536,
      "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
      "maxThreadsPerSM": 2048, "regsPerBlock": 65536, "totalGlobalMem": 85000000000, "smClockRateKHz": 1980000,
      "l2CacheSize": 52428800, "memClockRateKHz": 2619000, "pciDeviceId": 0, "isTccDriver": 0, "cudaDeviceId": 0,
      "driverVer": 13000, "deviceName": "NVIDIA H100 80GB HBM3", "supportCoopLaunch": 1})";
  const auto [width, v_width, kv_heads] =
      GENERATE(table<int, int, int>({{128, 128, 8}, {192, 128, 32}, {256, 256, 2}}));
  const bool backward = GENERATE(false, true);
  // A whole sequence, and the second of four ranks along context.
  const auto [queries, keys] = GENERATE(table<int, int>({{4096, 4096}, {1024, 2048}}));
  CAPTURE(width, v_width, backward, queries);
  const auto objection = [&](const detail::cuda::FusedShape& shape) {
    return detail::cuda::cudnn_objection(shape, false, h100);
  };
  const std::string to_whole = objection({2, queries, keys, 4096, 32, kv_heads, width, v_width, 0.1F, backward});
  const std::string to_part = objection({1, queries, keys, 4096, 16, kv_heads / 2, width, v_width, 0.1F, backward, 2});
  INFO(to_whole << "; " << to_part);
  CHECK((to_whole.empty() && to_part.empty()));
  CHECK_THAT(objection({2, queries, keys, 4096, 32, 5, width, v_width, 0.1F, backward}), says("number of heads"));
}
#endif

}  // namespace
}  // namespace tessera::test
