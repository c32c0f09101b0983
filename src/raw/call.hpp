#pragma once
// Turns a caller's buffers into what kernels take. Kernels trust their arguments, so all checks are here.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/refuse.hpp"
#include "tessera/raw/buffer.hpp"

namespace tessera::detail {

/// The element types that an argument may have. None means all.
using RawTypes = std::span<const DType>;
inline constexpr DType real_types[] = {DType::float32, DType::bfloat16};
inline constexpr DType only_float32[] = {DType::float32};
inline constexpr DType only_int32[] = {DType::int32};

raw::Location location_of(Device& device);

/// `scales` with every dimension of the grid that `block` makes of `values`, the shape of the argument `name`.
raw::ConstBuffer as_scale_grid(std::string_view operation, std::string_view name, const raw::ConstBuffer& scales,
                               const Dims& values, ScaleBlock block);

/// Whether the strides could lead to one element twice.
bool overlaps_itself(const View& view);

/// The arguments of one call. Its inputs are declared before its outputs, which must overlap nothing before them.
class RawCall {
 public:
  RawCall(std::string operation, Device& device) : operation_(std::move(operation)), device_(device) {}

  View input(std::string_view name, const raw::ConstBuffer& buffer, RawTypes types);
  View output(std::string_view name, const raw::Buffer& buffer, RawTypes types);

  /// `values`, which has two or three dimensions, with scales that are read or written.
  kernels::Matrix with_input_scales(std::string_view name, const View& values, const raw::ConstBuffer& scales,
                                    ScaleBlock block);
  kernels::Matrix with_output_scales(std::string_view name, const View& values, const raw::Buffer& scales,
                                     ScaleBlock block);

  /// `form` names the dimensions, as in "[tokens, k]".
  void require_rank(std::string_view name, const Dims& shape, std::size_t rank, std::string_view form) const;
  void require_matrices(std::string_view name, const Dims& shape) const;
  void require_shape(std::string_view name, const Dims& shape, const Dims& wanted, std::string_view form) const;

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> cause, Args&&... args) const {
    detail::refuse(operation_, cause, std::forward<Args>(args)...);
  }

 private:
  /// The addresses from an argument's first element to the end of its last.
  struct Range {
    std::string name;
    std::uintptr_t first = 0, end = 0;
  };

  void require_on_device(std::string_view name, const raw::ConstBuffer& buffer) const;

  std::string operation_;
  Device& device_;
  std::vector<Range> ranges_;
};

/// The same elements as a contiguous array. It is the caller's memory if that is contiguous, and otherwise a copy.
Array contiguous_input(Device& device, const View& view);

/// Contiguous room for an output. It is the caller's memory if that is contiguous, and otherwise scratch.
class ContiguousOutput {
 public:
  ContiguousOutput(Device& device, const View& wanted);

  View view() const { return scratch_ ? scratch_.view() : wanted_.reshaped(wanted_.shape); }
  /// Copies the scratch, if there is any, to the caller's memory.
  void deliver() const;

 private:
  Device& device_;
  View wanted_;
  Array scratch_;
};

}  // namespace tessera::detail
