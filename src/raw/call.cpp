#include "raw/call.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/memory.hpp"

namespace tessera::detail {
namespace {

std::string spell_location(const raw::Location& location) {
  return location.kind == DeviceKind::cpu ? "the host" : fmt::format("GPU {}", location.ordinal);
}

std::string spell_types(RawTypes types) {
  std::string text;
  for (std::size_t i = 0; i < types.size(); ++i)
    text += fmt::format("{}{}", i == 0 ? "" : i + 1 == types.size() ? " or " : ", ", to_string(types[i]));
  return text;
}

std::string spell_block(ScaleBlock block) {
  const auto side = [](std::int64_t length) { return length == ScaleBlock::all ? "all" : std::to_string(length); };
  return fmt::format("{} x {}", side(block.rows), side(block.columns));
}

/// With `all` for a side that spans the matrix, however it was spelled.
ScaleBlock fitted(ScaleBlock block, const Dims& values) {
  const auto fit = [](std::int64_t side, std::int64_t extent) {
    return extent > 0 && side > extent ? ScaleBlock::all : side;
  };
  return {fit(block.rows, values[values.size() - 2]), fit(block.columns, values.back())};
}

}  // namespace

raw::Location location_of(Device& device) {
  const std::optional<int> gpu = cuda::ordinal_of(device);
  return gpu ? raw::Location{DeviceKind::cuda, *gpu} : raw::Location{};
}

raw::ConstBuffer as_scale_grid(std::string_view operation, std::string_view name, const raw::ConstBuffer& scales,
                               const Dims& values, ScaleBlock block) {
  if (block.rows < 1 || block.columns < 1)
    refuse(std::string(operation), "{} has blocks of {}, but each side must be 1 or more", name, spell_block(block));
  const Dims given = raw_strides(operation, fmt::format("the scales buffer of {}", name), scales);
  const Dims each = fitted(block, values).grid(values[values.size() - 2], values.back());
  raw::ConstBuffer grid{scales.data, scales.dtype, values, {}, scales.location};
  std::ranges::copy(each, grid.shape.end() - 2);

  const bool shared = element_count(each) == 1 && element_count(scales.shape) == 1;
  bool fits = true;
  std::size_t taken = 0;
  for (const std::int64_t extent : grid.shape) {
    const bool stated = taken < given.size() && scales.shape[taken] == extent;
    grid.strides.push_back(stated ? given[taken++] : 0);
    fits = fits && (stated || extent == 1);
  }
  if (shared || (fits && taken == given.size())) return grid;
  refuse(std::string(operation), "{} is {} in blocks of {}, so its scales must be {}, not {}", name, to_string(values),
         spell_block(block), to_string(grid.shape), to_string(scales.shape));
}

bool overlaps_itself(const View& view) {
  if (view.size() == 0) return false;
  // Of two dimensions with one stride, the later counts as the inner.
  for (std::size_t outer = 0; outer < view.shape.size(); ++outer) {
    std::int64_t inner_span = 1;
    for (std::size_t dim = 0; dim < view.shape.size(); ++dim) {
      if (view.strides[dim] < view.strides[outer] || (view.strides[dim] == view.strides[outer] && dim > outer))
        inner_span += (view.shape[dim] - 1) * view.strides[dim];
    }
    if (view.shape[outer] > 1 && view.strides[outer] < inner_span) return true;
  }
  return false;
}

void RawCall::require_on_device(std::string_view name, const raw::ConstBuffer& buffer) const {
  const raw::Location own = location_of(device_);
  raw::Location found = buffer.location.value_or(own);
  if (found == own && own.kind == DeviceKind::cuda) {
    const std::optional<int> gpu = cuda::gpu_holding(buffer.data, own.ordinal);
    found = gpu ? raw::Location{DeviceKind::cuda, *gpu} : raw::Location{};
  }
  if (found == own) return;
  refuse("{} is on {}, but the device computes on {}. Move it there first", name, spell_location(found),
         spell_location(own));
}

View RawCall::input(std::string_view name, const raw::ConstBuffer& buffer, RawTypes types) {
  if (!types.empty() && std::ranges::count(types, buffer.dtype) == 0)
    refuse("{} is {}, but must be {}", name, to_string(buffer.dtype), spell_types(types));
  const View view{static_cast<std::byte*>(const_cast<void*>(buffer.data)), 0, buffer.dtype, buffer.shape,
                  raw_strides(operation_, name, buffer)};
  Range& range = ranges_.emplace_back(Range{std::string(name)});
  if (view.size() == 0 || !device_.holds_values()) return view;

  const auto element_bytes = static_cast<std::uintptr_t>(size_of(view.dtype));
  range.first = reinterpret_cast<std::uintptr_t>(buffer.data);
  if (range.first == 0) refuse("{} has the shape {}, but its pointer is null", name, to_string(view.shape));
  if (range.first % element_bytes != 0)
    refuse("{} holds {}, so its address must be a multiple of {}", name, to_string(view.dtype), element_bytes);
  require_on_device(name, buffer);
  std::int64_t span = 1;
  for (std::size_t dim = 0; dim < view.shape.size(); ++dim) span += (view.shape[dim] - 1) * view.strides[dim];
  range.end = range.first + static_cast<std::uintptr_t>(span) * element_bytes;
  return view;
}

View RawCall::output(std::string_view name, const raw::Buffer& buffer, RawTypes types) {
  const View view = input(name, buffer, types);
  if (overlaps_itself(view)) {
    refuse("{} is written, but its elements overlap: its shape is {} and its strides are {}", name,
           to_string(view.shape), to_string(view.strides));
  }
  const Range& own = ranges_.back();
  for (const Range& other : std::span(ranges_).first(ranges_.size() - 1)) {
    if (own.first < other.end && other.first < own.end)
      refuse("{} overlaps {} in memory. Give it a buffer of its own", name, other.name);
  }
  return view;
}

kernels::Matrix RawCall::with_input_scales(std::string_view name, const View& values, const raw::ConstBuffer& scales,
                                           ScaleBlock block) {
  const raw::ConstBuffer grid = as_scale_grid(operation_, name, scales, values.shape, block);
  return {values, input(fmt::format("the scales buffer of {}", name), grid, only_float32), fitted(block, values.shape)};
}

kernels::Matrix RawCall::with_output_scales(std::string_view name, const View& values, const raw::Buffer& scales,
                                            ScaleBlock block) {
  const raw::ConstBuffer grid = as_scale_grid(operation_, name, scales, values.shape, block);
  if (element_count(grid.shape) > element_count(scales.shape))
    require_shape("scales", scales.shape, grid.shape, "a grid for each matrix");
  return {values, output("scales", {scales.data, grid.dtype, grid.shape, grid.strides, grid.location}, only_float32),
          fitted(block, values.shape)};
}

void RawCall::require_rank(std::string_view name, const Dims& shape, std::size_t rank, std::string_view form) const {
  if (shape.size() != rank) refuse("{} has the shape {}, but must be {}", name, to_string(shape), form);
}

void RawCall::require_matrices(std::string_view name, const Dims& shape) const {
  if (shape.size() != 3) require_rank(name, shape, 2, "a matrix or a stack of matrices");
}

void RawCall::require_shape(std::string_view name, const Dims& shape, const Dims& wanted, std::string_view form) const {
  if (shape != wanted)
    refuse("{} has the shape {}, but must be {}: {}", name, to_string(shape), form, to_string(wanted));
}

Array contiguous_input(Device& device, const View& view) {
  if (view.contiguous()) return {{view.data(), [](std::byte* /*not_ours*/) {}}, view.dtype, view.shape};
  Array copy = device.empty(view.dtype, view.shape);
  device.run(kernels::Copy{view, copy.view()});
  return copy;
}

ContiguousOutput::ContiguousOutput(Device& device, const View& wanted)
    : device_(device),
      wanted_(wanted),
      scratch_(wanted.contiguous() ? Array() : device.empty(wanted.dtype, wanted.shape)) {}

void ContiguousOutput::deliver() const {
  if (scratch_) device_.run(kernels::Copy{scratch_.view(), wanted_});
}

}  // namespace tessera::detail
