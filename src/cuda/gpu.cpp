#include "cuda/gpu.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "runtime/pace.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace detail::cuda {
namespace {

int attribute_of(int ordinal, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, ordinal), "cudaDeviceGetAttribute");
  return value;
}

cudaStream_t new_stream(int priority) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority), "cudaStreamCreateWithPriority");
  return stream;
}

std::string in_units(std::int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.1f} MiB", mebibytes) : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

/// Whether the calling thread has used a GPU. Only the driver knows.
bool has_context() {
  static const auto get_current = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 4000, cudaEnableDefault, nullptr);
    return reinterpret_cast<int (*)(void**)>(function);
  }();
  void* context = nullptr;
  return get_current != nullptr && get_current(&context) == 0 && context != nullptr;
}

/// The runtime would otherwise report a handled error again, to whoever asks next.
void forget_error() { cudaGetLastError(); }

}  // namespace

void check(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  forget_error();
  const std::string message = fmt::format("cuda: {} failed: {}", call, cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw Error(message);
}

int require_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  forget_error();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  std::string cause = "there is no GPU that this process may use";
  if (status == cudaErrorStubLibrary || (status == cudaErrorInsufficientDriver && driver == 0)) {
    cause = "no NVIDIA driver is installed";
  } else if (status == cudaErrorInsufficientDriver) {
    cause = fmt::format("the NVIDIA driver is for CUDA {}.{}, and this build needs {}", driver / 1000,
                        driver % 1000 / 10, CUDART_VERSION / 1000);
  } else if (status != cudaSuccess && status != cudaErrorNoDevice) {
    cause = cudaGetErrorString(status);
  }
  throw InputError(fmt::format("cuda: {}. This program still runs on the CPU.", cause));
}

Selected::Selected(int ordinal) {
  int current = 0;
  check(cudaGetDevice(&current), "cudaGetDevice");
  if (current == ordinal) return;
  // GPU 0 is every thread's default. Going back there unasked would give it a context from each process of the machine.
  if (current != 0 || has_context()) before_ = current;
  check(cudaSetDevice(ordinal), "cudaSetDevice");
}

Selected::~Selected() {
  if (before_) cudaSetDevice(*before_);
}

Event::Event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  event_.reset(event);
}

void Event::record(cudaStream_t stream) { check(cudaEventRecord(event_.get(), stream), "cudaEventRecord"); }

void Event::hold_back(cudaStream_t stream) const {
  check(cudaStreamWaitEvent(stream, event_.get(), cudaEventWaitDefault), "cudaStreamWaitEvent");
}

bool Event::reached() const {
  const cudaError_t status = cudaEventQuery(event_.get());
  if (status != cudaErrorNotReady) check(status, "work on the GPU");
  return status == cudaSuccess;
}

Pinned pin(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), fmt::format("pinning {} bytes", bytes));
  return Pinned(static_cast<std::byte*>(memory));
}

Gpu::Gpu(int ordinal, std::optional<cudaStream_t> lent)
    : ordinal_(ordinal),
      capability_(10 * attribute_of(ordinal, cudaDevAttrComputeCapabilityMajor) +
                  attribute_of(ordinal, cudaDevAttrComputeCapabilityMinor)),
      multiprocessors_(attribute_of(ordinal, cudaDevAttrMultiProcessorCount)) {
  if (capability_ < 80) {
    throw InputError(fmt::format("cuda: GPU {} has compute capability {}.{}, and tessera needs 8.0 (Ampere) or later",
                                 ordinal, capability_ / 10, capability_ % 10));
  }
  int of_stream = ordinal;
  if (lent) check(cudaStreamGetDevice(*lent, &of_stream), "cudaStreamGetDevice");
  if (of_stream != ordinal)
    throw InputError(fmt::format("cuda: the stream belongs to GPU {}, not to GPU {}", of_stream, ordinal));
  int lowest = 0, highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
  if (!lent) own_compute_.reset(new_stream(lowest));
  compute_ = lent.value_or(own_compute_.get());
  // Peers are waiting for these, and soonest for activations.
  control_.reset(new_stream(highest));
  for (int priority = highest; Stream & lane : lanes_) lane.reset(new_stream(std::min(priority++, lowest)));

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal};
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "cudaMemPoolCreate");
  pool_.reset(pool);
  // Each step asks for the same sizes again, so the pool keeps what it has.
  std::uint64_t kept = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept), "cudaMemPoolSetAttribute");
}

std::size_t Gpu::shared_bytes() const { return attribute_of(ordinal_, cudaDevAttrMaxSharedMemoryPerBlockOptin); }

std::string Gpu::bus_id() const {
  std::array<char, 32> text{};
  check(cudaDeviceGetPCIBusId(text.data(), static_cast<int>(text.size()), ordinal_), "cudaDeviceGetPCIBusId");
  return text.data();
}

std::shared_ptr<std::byte> Gpu::allocate(std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  cudaError_t status = cudaMallocFromPoolAsync(&memory, bytes, pool_.get(), compute_);
  if (status == cudaErrorMemoryAllocation) {
    // The host runs ahead, so the pool may have room that is not free yet, or that is in pieces.
    forget_error();
    Event drained;
    drained.record(compute_);
    await(drained);
    check(cudaMemPoolTrimTo(pool_.get(), 0), "cudaMemPoolTrimTo");
    status = cudaMallocFromPoolAsync(&memory, bytes, pool_.get(), compute_);
  }
  if (status == cudaErrorMemoryAllocation) {
    forget_error();
    std::uint64_t held = 0;
    std::size_t free = 0, total = 0;
    cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrUsedMemCurrent, &held);
    cudaMemGetInfo(&free, &total);
    throw OutOfMemory(fmt::format(
        "cuda: out of memory on GPU {}: asked for {} bytes ({}) with {} of its {} in use here", ordinal_, bytes,
        in_units(bytes), in_units(static_cast<std::int64_t>(held)), in_units(static_cast<std::int64_t>(total))));
  }
  check(status, "cudaMallocFromPoolAsync");
  return {static_cast<std::byte*>(memory),
          [gpu = shared_from_this()](std::byte* block) { cudaFreeAsync(block, gpu->compute_); }};
}

void Gpu::await(const Event& event) const {
  for (Pace pace; !event.reached(); pace.rest(false)) {
    if (watchdog) watchdog();
  }
}

}  // namespace detail::cuda

int cuda_device_count() {
  try {
    return detail::cuda::require_gpus();
  } catch (const InputError&) {
    return 0;
  }
}

}  // namespace tessera
