#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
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

namespace detail {

/// How a device likes its work to be cut and stored.
struct DevicePreferences {
  /// The logits that the loss holds at a time: on a CPU, as many as fit in a large cache.
  std::int64_t logits_at_once = std::int64_t{4} << 20;
  /// Its products want codes that are contiguous along what they sum over, and two operands of one width.
  bool tensor_cores = false;
  /// It has kernels of its own for `Merged`, `Encode` and AdamW's working copy. Otherwise it is given their parts.
  bool fuses = true;
};

}  // namespace detail

/// What a device has been asked for so far.
struct DeviceUsage {
  std::int64_t live_bytes = 0;     ///< In arrays that still exist.
  std::int64_t peak_bytes = 0;     ///< The most that `live_bytes` has been.
  std::int64_t kernels = 0;        ///< How many it has run, of any kind.
  double product_flops = 0;        ///< Of matrix products and attention, at two per multiply-add.
  std::int64_t fp8_products = 0;   ///< Matrix products with an fp8 operand.
  std::int64_t int8_products = 0;  ///< Those with an int8 operand.
};

/// Holds one rank's arrays and runs kernels on them. Nothing else touches elements. One thread uses it at a time.
///
/// A GPU does its work in order but later, so what it finds wrong is thrown by the next `read` or `synchronize`.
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
  /// For the library's own layers.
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

  /// Returns once all that it was asked for is done.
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

  /// From now on, notes each kernel and transfer of this device's rank on `timeline`; null stops that.
  void record_to(std::shared_ptr<Timeline> timeline) { timeline_ = std::move(timeline); }
  /// What it records to, or null.
  const std::shared_ptr<Timeline>& timeline() const { return timeline_; }

  /// Its memory and work so far. It does not wait for a GPU.
  DeviceUsage usage() const;
  /// Starts measuring `peak_bytes` again from what is live now.
  void reset_peak();

 private:
  virtual std::shared_ptr<std::byte> allocate(std::int64_t bytes) = 0;
  virtual void copy_in(std::span<const std::byte> from, const detail::View& to) = 0;
  virtual void copy_out(const detail::View& from, std::span<std::byte> to) = 0;
  virtual void execute(const detail::kernels::Kernel& kernel) = 0;

  struct Meter;
  std::shared_ptr<Meter> meter_;
  std::shared_ptr<Timeline> timeline_;
};

/// The number of threads that this process should compute with: `OMP_NUM_THREADS`, or else its cores, within
/// its container's CPU quota.
int available_threads();

/// The host's processor, on `threads` threads.
std::unique_ptr<Device> make_cpu_device(int threads);

/// How many GPUs this process can use: none without a driver, or in a build without CUDA.
int cuda_device_count();

/// One of those GPUs. Throws an `InputError` that says why if there is no such.
std::unique_ptr<Device> make_cuda_device(int ordinal = 0);

/// A device that computes nothing and allocates nothing, but counts both. Reading from it throws.
std::unique_ptr<Device> make_shape_device();

}  // namespace tessera
