#pragma once
// Devices (CPU, CUDA GPU, and a shape-only "meta" device): memory allocation, host copies and kernel launches.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tessera/runtime/array.hpp"
#include "tessera/runtime/kernels.hpp"
#include "tessera/runtime/timeline.hpp"

struct CUstream_st;

namespace tessera {

/// A `cudaStream_t`.
using CudaStream = CUstream_st*;

/// What ranks compute on.
enum class DeviceKind : std::uint8_t {
  cpu,   ///< The host's cores, which the ranks of a process divide among them.
  cuda,  ///< A GPU for each rank. It needs a build with CUDA.
};

class Device;

namespace detail {

/// How a device wants its work chunked and its operands stored.
struct DevicePreferences {
  /// The logits that the loss holds at a time: on a CPU, as many as fit in a large cache.
  std::int64_t logits_at_once = std::int64_t{4} << 20;
  /// Whether its GEMMs want K-major codes (contiguous along the summed dimension), and operands of equal bit width.
  bool tensor_cores = false;
  /// Whether it has a GPU's fused kernels rather than a CPU's. Those that it lacks run as their parts.
  bool gpu_fusions = false;
};

struct HostCopy {
  View from;
  std::span<std::byte> to;
};

/// An array that the host will want. It comes along with the device's next read, so the host waits once for both.
class Readback {
 public:
  /// Reads now if nothing has since. A device without values gives zeros. `T` must be the array's type.
  template <Element T>
  std::vector<T> get() const {
    const std::vector<std::byte>& arrived = bytes();
    std::vector<T> values(arrived.size() / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), arrived.data(), arrived.size());
    return values;
  }

 private:
  friend class tessera::Device;
  struct State {
    Device* device;
    Array array;  ///< Null once it has been read.
    std::vector<std::byte> bytes;
  };
  explicit Readback(std::shared_ptr<State> state) : state_(std::move(state)) {}
  const std::vector<std::byte>& bytes() const;

  std::shared_ptr<State> state_;
};

}  // namespace detail

/// A device's memory use and work so far.
struct DeviceUsage {
  std::int64_t live_bytes = 0;     ///< Held by arrays that still exist.
  std::int64_t peak_bytes = 0;     ///< The most that `live_bytes` has been.
  std::int64_t kernels = 0;        ///< Kernel launches of any kind.
  double product_flops = 0;        ///< FLOPs of GEMMs and attention, at two per multiply-add.
  std::int64_t fp8_products = 0;   ///< GEMMs with an fp8 operand.
  std::int64_t int8_products = 0;  ///< GEMMs with an int8 operand.
  std::int64_t reads = 0;          ///< How often the host has waited for values.
};

/// Work that a GPU did on a slower route than the one that is meant for it.
struct Fallback {
  std::string cause;       ///< What was slow and why, in one sentence.
  std::int64_t count = 0;  ///< How many kernels it has slowed.
};

/// Holds one rank's arrays and runs kernels on them. Nothing else touches elements. One thread uses it at a time.
///
/// A GPU runs its work in order but asynchronously, so its errors are thrown by the next `read` or `synchronize`.
class Device {
 public:
  /// The `make_` functions below make the shipped kinds. A device cannot be copied.
  Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device();

  /// "cpu", "cuda" or "shape".
  virtual std::string_view name() const = 0;
  /// False if the device only keeps shapes, so that nothing can be read from it.
  virtual bool holds_values() const { return true; }
  /// How many of the host's threads it computes with.
  virtual int threads() const { return 1; }
  /// On a GPU, the stream in whose order arrays are made, used and freed.
  virtual std::optional<CudaStream> cuda_stream() const { return std::nullopt; }
  /// Internal: how the library should chunk and store work for this device.
  virtual detail::DevicePreferences preferences() const { return {}; }

  /// An array whose elements are not set. It may outlive the device.
  Array empty(DType dtype, const Dims& shape);
  /// An array with every element equal to `value`.
  Array full(DType dtype, const Dims& shape, float value);
  /// `array` in another element type, or itself if it has that type.
  Array convert(const Array& array, DType dtype);

  /// Copies host memory into all of `to`.
  void write(std::span<const std::byte> from, const Array& to);
  /// Copies all of `from` into host memory.
  void read(const Array& from, std::span<std::byte> to);

  /// Internal: a read that waits only when its values are wanted.
  detail::Readback start_read(const Array& from);

  /// Blocks until all queued work is done.
  virtual void synchronize() {}

  /// A new array that holds `values`.
  template <Element T>
  Array upload(std::span<const T> values, const Dims& shape) {
    Array array = empty(dtype_of<T>, shape);
    write(std::as_bytes(values), array);
    return array;
  }
  /// The elements of `array`, converted to `T`.
  template <Element T>
  std::vector<T> download(const Array& array) {
    std::vector<T> values(static_cast<std::size_t>(array.size()));
    read(convert(array, dtype_of<T>), std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// Runs one of the library's kernels.
  void run(const detail::kernels::Kernel& kernel);

  /// From now on, records each kernel and transfer of this device's rank on `timeline`. Null stops the recording.
  void record_to(std::shared_ptr<Timeline> timeline) { timeline_ = std::move(timeline); }
  /// The timeline given to `record_to`, or null.
  const std::shared_ptr<Timeline>& timeline() const { return timeline_; }

  /// The device's memory use and work so far. It does not synchronise a GPU.
  DeviceUsage usage() const;
  /// Each cause of a slow route so far, in the order in which they first occurred. A CPU has none.
  virtual std::vector<Fallback> fallbacks() const { return {}; }
  /// Starts measuring `peak_bytes` again from what is live now.
  void reset_peak();

 private:
  virtual std::shared_ptr<std::byte> allocate(std::int64_t bytes) = 0;
  virtual void copy_in(std::span<const std::byte> from, const detail::View& to) = 0;
  virtual void copy_out(const detail::View& from, std::span<std::byte> to) = 0;
  /// A device that must be waited for overrides it, to wait once.
  virtual void copy_all_out(std::span<const detail::HostCopy> copies);
  virtual void execute(const detail::kernels::Kernel& kernel) = 0;

  friend class detail::Readback;
  struct Meter;
  std::shared_ptr<Meter> meter_;
  std::shared_ptr<Timeline> timeline_;
  std::vector<std::weak_ptr<detail::Readback::State>> readbacks_;
};

/// The number of threads that this process should compute with: `OMP_NUM_THREADS`, or else its cores, within
/// its container's CPU quota.
int available_threads();

/// The host's processor, on `threads` threads.
std::unique_ptr<Device> make_cpu_device(int threads);

/// How many GPUs this process can use: none without a driver, or in a build without CUDA.
int cuda_device_count();

/// The GPU with index `ordinal`. Throws an `InputError` with the reason if it is not available.
std::unique_ptr<Device> make_cuda_device(int ordinal = 0);

/// A device that only counts memory and work, like PyTorch's meta device. Reading from it throws.
std::unique_ptr<Device> make_shape_device();

}  // namespace tessera
