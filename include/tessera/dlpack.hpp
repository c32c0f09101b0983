#pragma once
// DLPack tensors as buffers, and back, without a copy. Only programs that include this need dlpack.h: 0.6 or later, and
// 1.0 or later for versioned tensors.

#include <dlpack/dlpack.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "tessera/raw/buffer.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace detail {

struct DLPackType {
  DType dtype;
  std::uint8_t code;
};

/// 10 and 12 are `kDLFloat8_e4m3fn` and `kDLFloat8_e5m2`, which headers before 1.1 lack.
inline constexpr std::array<DLPackType, 7> dlpack_types{{{DType::float32, kDLFloat},
                                                         {DType::float16, kDLFloat},
                                                         {DType::bfloat16, kDLBfloat},
                                                         {DType::e4m3, 10},
                                                         {DType::e5m2, 12},
                                                         {DType::int32, kDLInt},
                                                         {DType::int8, kDLInt}}};

inline DType dtype_from_dlpack(DLDataType type, std::optional<DType> bytes_as) {
  const bool bytes = (type.code == kDLUInt || type.code == kDLInt) && type.bits == 8 && type.lanes == 1;
  if (bytes_as && size_of(*bytes_as) != 1) throw InputError("from_dlpack: bytes_as must be e4m3, e5m2 or int8");
  if (bytes_as && bytes) return *bytes_as;
  for (const auto& [dtype, code] : dlpack_types) {
    if (type.code != code || type.bits != 8 * size_of(dtype) || type.lanes != 1) continue;
    if (bytes_as.value_or(dtype) == dtype) return dtype;
    throw InputError("from_dlpack: the tensor holds " + std::string(to_string(dtype)) + ", not bytes to read as " +
                     std::string(to_string(*bytes_as)));
  }
  if (bytes) throw InputError("from_dlpack: the tensor holds uint8. If those are codes, pass their type as bytes_as");
  const std::array<std::string, 3> kinds{"int", "uint", "float"};  // By code.
  const std::string name = type.code < kinds.size() ? kinds[type.code] + std::to_string(type.bits)
                                                    : "the type with code " + std::to_string(type.code);
  throw InputError("from_dlpack: " + name + (type.lanes == 1 ? "" : " in vectors") +
                   " is none of float32, bfloat16, float16, float8_e4m3fn, float8_e5m2, int32 and int8. Convert it");
}

/// Managed memory has none, since any device reaches it.
inline std::optional<raw::Location> location_from_dlpack(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return raw::Location{};
  if (device.device_type == kDLCUDA) return raw::Location{DeviceKind::cuda, device.device_id};
  if (device.device_type == kDLCUDAManaged) return std::nullopt;
  throw InputError("from_dlpack: the device type " + std::to_string(device.device_type) + " is neither CPU nor CUDA");
}

template <class Managed>
std::shared_ptr<const void> adopt_dlpack(Managed* tensor) {
  if (tensor == nullptr) throw InputError("from_dlpack: the tensor is null");
  return {tensor, [](Managed* held) {
            if (held->deleter != nullptr) held->deleter(held);
          }};
}

template <class Managed>
Managed* export_dlpack(const raw::ConstBuffer& buffer, std::shared_ptr<const void> owner) {
  struct Export {
    Managed managed;
    Dims shape, strides;
    std::shared_ptr<const void> owner;
  };
  if (!buffer.location) throw InputError("to_dlpack: set the buffer's location, which DLPack needs");
  const Dims strides = raw_strides("to_dlpack", "the buffer", buffer);
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set below.
  auto* held = new Export{{}, buffer.shape, strides, std::move(owner)};
  held->managed.manager_ctx = held;
  held->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  DLTensor& tensor = held->managed.dl_tensor;
  tensor.data = const_cast<void*>(buffer.data);
  tensor.device = {buffer.location->kind == DeviceKind::cuda ? kDLCUDA : kDLCPU, buffer.location->ordinal};
  tensor.ndim = static_cast<int>(buffer.shape.size());
  tensor.shape = held->shape.begin();
  tensor.strides = held->strides.begin();
  for (const auto& [dtype, code] : dlpack_types) {
    if (dtype == buffer.dtype) tensor.dtype = {code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
  }
  return &held->managed;
}

}  // namespace detail

namespace raw {

/// The elements of a tensor that stays the caller's. `bytes_as` reads uint8 or int8 as codes of that type, for
/// producers that cannot export fp8.
inline Buffer from_dlpack(const DLTensor& tensor, std::optional<DType> bytes_as = {}) {
  if (tensor.ndim < 0 || std::cmp_greater(tensor.ndim, max_dimensions)) {
    throw InputError("from_dlpack: the tensor has " + std::to_string(tensor.ndim) + " dimensions, not 0 to " +
                     std::to_string(max_dimensions));
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) throw InputError("from_dlpack: the tensor's shape is null");
  Buffer buffer{.data = tensor.data == nullptr ? nullptr : static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
                .dtype = detail::dtype_from_dlpack(tensor.dtype, bytes_as),
                .location = detail::location_from_dlpack(tensor.device)};
  for (int dim = 0; dim < tensor.ndim; ++dim) {
    buffer.shape.push_back(tensor.shape[dim]);
    if (tensor.strides != nullptr) buffer.strides.push_back(tensor.strides[dim]);
  }
  return buffer;
}

/// A tensor that its producer has handed over. The last copy of this calls the tensor's deleter. On a GPU, keep one
/// until the work that uses the tensor has run.
class ImportedTensor {
 public:
  /// `from_dlpack` makes one.
  ImportedTensor(std::shared_ptr<const void> owner, const Buffer& buffer, bool read_only)
      : owner_(std::move(owner)), buffer_(buffer), read_only_(read_only) {}

  /// Its elements, to be read.
  ConstBuffer input() const { return buffer_; }
  /// Its elements, to be written. Throws an `InputError` if the producer marked them read-only or exported a copy.
  Buffer output() const {
    if (read_only_) throw InputError("from_dlpack: the tensor is read-only or a copy, so it cannot be an output");
    return buffer_;
  }
  /// What keeps the memory alive, as `to_dlpack` takes it.
  const std::shared_ptr<const void>& owner() const { return owner_; }

 private:
  std::shared_ptr<const void> owner_;
  Buffer buffer_;
  bool read_only_;
};

/// Takes over `tensor`, even if it throws.
inline ImportedTensor from_dlpack(DLManagedTensor* tensor, std::optional<DType> bytes_as = {}) {
  auto owner = detail::adopt_dlpack(tensor);
  return {owner, from_dlpack(tensor->dl_tensor, bytes_as), false};
}

/// A tensor for a consumer, whose call of the deleter lets go of `owner`. The buffer needs its `location`.
[[nodiscard]] inline DLManagedTensor* to_dlpack(const Buffer& buffer, std::shared_ptr<const void> owner) {
  return detail::export_dlpack<DLManagedTensor>(buffer, std::move(owner));
}

/// The same for one of `device`'s arrays, which the tensor keeps alive. It does not wait for a GPU.
[[nodiscard]] inline DLManagedTensor* to_dlpack(Device& device, const Array& array) {
  return to_dlpack(buffer_of(device, array), std::make_shared<Array>(array));
}

#ifdef DLPACK_MAJOR_VERSION

/// Takes over `tensor`, even if it throws, as it does for another major version.
inline ImportedTensor from_dlpack(DLManagedTensorVersioned* tensor, std::optional<DType> bytes_as = {}) {
  auto owner = detail::adopt_dlpack(tensor);
  if (tensor->version.major != DLPACK_MAJOR_VERSION) {
    throw InputError("from_dlpack: the tensor is of DLPack " + std::to_string(tensor->version.major) + ", not " +
                     std::to_string(DLPACK_MAJOR_VERSION));
  }
  const bool read_only = (tensor->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
  return {owner, from_dlpack(tensor->dl_tensor, bytes_as), read_only};
}

///@{
/// As `to_dlpack`. The tensor of a `ConstBuffer` is marked read-only.
[[nodiscard]] inline DLManagedTensorVersioned* to_dlpack_versioned(const ConstBuffer& buffer,
                                                                   std::shared_ptr<const void> owner) {
  auto* tensor = detail::export_dlpack<DLManagedTensorVersioned>(buffer, std::move(owner));
  tensor->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  tensor->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  return tensor;
}
[[nodiscard]] inline DLManagedTensorVersioned* to_dlpack_versioned(const Buffer& buffer,
                                                                   std::shared_ptr<const void> owner) {
  DLManagedTensorVersioned* tensor = to_dlpack_versioned(ConstBuffer(buffer), std::move(owner));
  tensor->flags = 0;
  return tensor;
}
[[nodiscard]] inline DLManagedTensorVersioned* to_dlpack_versioned(Device& device, const Array& array) {
  return to_dlpack_versioned(buffer_of(device, array), std::make_shared<Array>(array));
}
///@}

#endif

}  // namespace raw
}  // namespace tessera
