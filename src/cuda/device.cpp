#include "cuda/device.hpp"

#include <fmt/format.h>

#include <new>
#include <utility>

#include "cuda/attention/fused.hpp"
#include "cuda/cutlass/grouped.hpp"
#include "cuda/gemm/lt.hpp"
#include "cuda/kernels.hpp"
#include "cuda/memory.hpp"
#include "tessera/cuda.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace detail::cuda {
namespace {

std::unique_ptr<Device> make_device_on(int ordinal, std::optional<cudaStream_t> lent) {
  const int count = require_gpus();
  if (ordinal < 0 || ordinal >= count) {
    throw InputError(fmt::format("cuda: there is no GPU {}; this process sees {}", ordinal, count));
  }
  const Selected selected(ordinal);
  return std::make_unique<CudaDevice>(ordinal, lent, false);
}

}  // namespace

void check_start(cudaError_t status) { check(status, "starting a kernel"); }

CudaDevice::CudaDevice(int ordinal, std::optional<cudaStream_t> lent, bool unordered_sums)
    : gpu_(std::make_shared<Gpu>(ordinal, lent)),
      staging_(*gpu_),
      fault_(pin(sizeof(Fault))),
      workspace_(gpu_->allocate(Context::workspace_bytes)),
      tallies_(gpu_->allocate(Context::tally_count * sizeof(Tally))),
      products_(std::make_unique<LtProducts>()),
      zeros_(*gpu_, 0),
      ones_(*gpu_, 1),
      context_{.device = *this,
               .stream = gpu_->compute(),
               .gpu = ordinal,
               .capability = gpu_->capability(),
               .multiprocessors = gpu_->multiprocessors(),
               .shared_bytes = gpu_->shared_bytes(),
               .fault = new(fault_.get()) Fault,
               .workspace = workspace_.get(),
               .tallies = reinterpret_cast<Tally*>(tallies_.get()),
               .zeros = &zeros_,
               .ones = &ones_,
               .products = products_.get(),
               .routes = &routes_,
               .avoided = Avoided::from_environment()} {
  const Avoided& avoided = context_.avoided;
  if (!avoided.cudnn) fused_attention_ = make_fused_attention(gpu_->compute(), unordered_sums);
  context_.fused_attention = fused_attention_.get();
  context_.fp8_units = !avoided.fp8 && gpu_->capability() >= 89;
  context_.hopper_kernels = !avoided.cutlass && gpu_->capability() == 90 && hopper::compiled();
  cuda::run(kernels::Fill{View::of(context_.tallies, DType::int32, {2 * Context::tally_count}), 0}, context_);
}

CudaDevice::~CudaDevice() {
  // Work that is still queued uses the pinned memory, the handles and the plans that end here.
  cudaStreamSynchronize(gpu_->compute());
}

std::shared_ptr<std::byte> CudaDevice::allocate(std::int64_t bytes) {
  const Selected selected(gpu_->ordinal());
  return gpu_->allocate(bytes);
}

void CudaDevice::copy_in(std::span<const std::byte> from, const View& to) {
  const Selected selected(gpu_->ordinal());
  staging_.copy_in(from, to.data());
}

void CudaDevice::copy_out(const View& from, std::span<std::byte> to) {
  const HostCopy copy{from, to};
  copy_all_out({&copy, 1});
}

void CudaDevice::copy_all_out(std::span<const HostCopy> copies) {
  const Selected selected(gpu_->ordinal());
  staging_.copy_out(copies);
  if (gpu_->watchdog) gpu_->watchdog();  // An aborted collective ends too, but with no result.
  throw_fault();
}

void CudaDevice::synchronize() { copy_out({}, {}); }

void CudaDevice::execute(const kernels::Kernel& kernel) {
  const Selected selected(gpu_->ordinal());
  if (gpu_->watchdog) keep_queue_short();
  routes_.begin_kernel();
  std::visit([this](const auto& arguments) { cuda::run(arguments, context_); }, kernel);
}

/// A launch blocks once the driver's queue is full, where no deadline could end it. So the host stays at most a few
/// hundred kernels ahead, which never leaves the GPU without work.
void CudaDevice::keep_queue_short() {
  constexpr std::size_t kernels_per_milestone = 24;
  if (++kernels_started_ % kernels_per_milestone != 0) return;
  Event& oldest = milestones_[kernels_started_ / kernels_per_milestone % milestones_.size()];
  gpu_->await(oldest);
  oldest.record(gpu_->compute());
}

void CudaDevice::throw_fault() {
  const Fault fault = std::exchange(*context_.fault, {});
  if (fault.kind == Fault::index) refuse_index(fault.range, fault.value);
  if (fault.kind == Fault::group_size) refuse_group_size(fault.outer, fault.other, fault.value);
  if (fault.kind == Fault::group_total) refuse_group_total(fault.outer, fault.value, fault.other);
}

std::optional<int> ordinal_of(Device& device) {
  auto* on_gpu = dynamic_cast<CudaDevice*>(&device);
  return on_gpu != nullptr ? std::optional(on_gpu->gpu().ordinal()) : std::nullopt;
}

std::optional<int> gpu_holding(const void* address, int asking) {
  const Selected selected(asking);
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address), "cudaPointerGetAttributes");
  if (attributes.type == cudaMemoryTypeManaged) return asking;
  return attributes.type == cudaMemoryTypeDevice ? std::optional(attributes.device) : std::nullopt;
}

}  // namespace detail::cuda

std::unique_ptr<Device> make_cuda_device(int ordinal) { return detail::cuda::make_device_on(ordinal, std::nullopt); }

std::unique_ptr<Device> make_cuda_device(int ordinal, CudaStream stream) {
  return detail::cuda::make_device_on(ordinal, stream);
}

}  // namespace tessera
