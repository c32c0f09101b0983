#include "formats/weights/tensor_encoder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "formats/weights/small_changes.hpp"
#include "formats/weights/transpose.hpp"
#include "runtime/hash.hpp"

namespace tessera::detail {
namespace {

using RowParts = std::vector<WeightRows>;

/// Reads a tensor's rows in their order.
class RowCursor {
 public:
  RowCursor(const PlannedTensor& tensor, const RowSource& source) : tensor_(tensor), source_(source) {}

  RowParts next(std::int64_t count) {
    RowParts parts;
    if (tensor_.carried) {
      parts.push_back(tensor_.carried->rows(done_, count));
      done_ += count;
      return parts;
    }
    while (count > 0) {
      const RowRun& run = tensor_.runs[run_];
      const std::int64_t taken = std::min(count, run.count - done_);
      std::ranges::move(source_.read({run.parameter, run.first + done_, taken}), std::back_inserter(parts));
      count -= taken;
      done_ += taken;
      if (done_ < run.count) continue;
      ++run_;
      done_ = 0;
    }
    return parts;
  }

 private:
  const PlannedTensor& tensor_;
  const RowSource& source_;
  std::size_t run_ = 0;
  std::int64_t done_ = 0;  ///< The rows read from the current run.
};

std::vector<std::byte> bytes_on_host(Device& device, const Array& array) {
  std::vector<std::byte> bytes(array.bytes());
  device.read(array, bytes);
  return bytes;
}

/// A weight above 65504 becomes infinite in float16, which would make every output NaN.
void require_within_float16(std::span<const std::byte> bytes, const std::string& name) {
  for (std::size_t i = 0; i < bytes.size(); i += 2) {
    if (bytes[i] != std::byte{0} || (bytes[i + 1] & std::byte{0x7F}) != std::byte{0x7C}) continue;
    throw InputError(fmt::format("'{}' has a weight that is too large for float16; save it as bfloat16", name));
  }
}

std::vector<float> as_stored(const std::vector<float>& scales, const std::string& type) {
  return decode_scales(encode_scales(scales, type), type);
}

/// The scales under which the rows' codes mean what they do now, if each of the tensor's blocks has just one.
std::optional<std::vector<float>> unchanged_scales(const RowParts& parts, const ScaleTensor& tensor) {
  const std::int64_t across = tensor.grid()[1], side = std::min(tensor.block.columns, tensor.width);
  std::vector<float> grid;
  std::int64_t row = 0;
  for (const WeightRows& part : parts) {
    const bool nests = part.block_columns >= tensor.width || part.block_columns % side == 0;
    if (part.scales.empty() || !nests) return std::nullopt;
    const std::int64_t own_across = std::ssize(part.scales) / part.count;
    for (std::int64_t i = 0; i < part.count; ++i, ++row) {
      for (std::int64_t j = 0; j < across; ++j) {
        const float scale = part.scales[i * own_across + j * side / part.block_columns];
        if (row % tensor.block.rows == 0) grid.push_back(scale);
        if (grid[row / tensor.block.rows * across + j] != scale) return std::nullopt;
      }
    }
  }
  return as_stored(grid, tensor.type) == grid ? std::optional(grid) : std::nullopt;
}

/// New scales for these rows. They are rounded as the file will hold them before any code is chosen.
std::vector<float> fresh_scales(Device& device, const Array& wide, const PlannedTensor& tensor, bool powers_of_two) {
  const ScaleTensor& scales = tensor.scales.value();
  const Array grid = device.empty(DType::float32, scales.block.grid(wide.shape()[0], tensor.width));
  device.run(kernels::BlockStatistic{{wide.view()}, scales.block, grid.view()});
  device.run(kernels::ScalesFromRange{grid.view(), grid.view(), DType::e4m3, powers_of_two});
  std::vector<float> values = as_stored(device.download<float>(grid), scales.type);
  if (std::ranges::all_of(values, [](float scale) { return std::isfinite(scale); })) return values;
  throw InputError(fmt::format("'{}' has a weight that is not finite, or too large for FP8", tensor.entry.name));
}

/// How many rows from `row` on are converted together: whole blocks of one matrix.
std::int64_t rows_in_step(const PlannedTensor& tensor, std::int64_t row, std::int64_t rows) {
  const std::int64_t wanted = std::max<std::int64_t>(elements_at_a_time / tensor.width, 1);
  if (!tensor.scales) return std::min(wanted, rows - row);
  const std::int64_t height = tensor.scales->height, block = tensor.scales->block.rows;
  return std::min(std::max<std::int64_t>(wanted / block, 1) * block, height - row % height);
}

EncodedScales encode_rows(Device& device, const PlannedTensor& tensor, const RowSource& source, bool powers_of_two,
                          const std::function<void(std::span<const std::byte>)>& take) {
  const DType dtype = tensor.entry.dtype;
  const std::int64_t rows = element_count(tensor.entry.shape) / tensor.width;
  RowCursor cursor(tensor, source);
  std::vector<float> all_scales;
  bool fresh = false;
  for (std::int64_t row = 0, count = 0; row < rows; row += count) {
    count = rows_in_step(tensor, row, rows);
    const RowParts parts = cursor.next(count);
    std::optional<std::vector<float>> scales = tensor.scales ? unchanged_scales(parts, *tensor.scales) : std::nullopt;
    const auto has_its_type = [dtype](const WeightRows& part) { return part.dtype == dtype; };
    if (scales || (!tensor.scales && std::ranges::all_of(parts, has_its_type))) {
      for (const WeightRows& part : parts) take(part.elements);
    } else if (const Array wide = widened_rows(device, parts, count, tensor.width); tensor.scales) {
      const ScaleBlock block = tensor.scales->block;
      scales = fresh_scales(device, wide, tensor, powers_of_two);
      fresh = true;
      const Array grid = device.upload<float>(*scales, block.grid(count, tensor.width));
      const Array codes = device.empty(dtype, wide.shape());
      device.run(kernels::Quantize{{wide.view()}, {codes.view(), grid.view(), block}});
      std::vector<std::byte> bytes = bytes_on_host(device, codes);
      if (tensor.trained_from_fp8) {
        keep_small_changes({device.download<float>(wide), *scales, tensor.width, block},
                           hash_text(row, tensor.entry.name), bytes);
      }
      take(bytes);
    } else {
      const std::vector<std::byte> bytes = bytes_on_host(device, device.convert(wide, dtype));
      if (dtype == DType::float16) require_within_float16(bytes, tensor.entry.name);
      take(bytes);
    }
    if (scales) all_scales.insert(all_scales.end(), scales->begin(), scales->end());
  }
  return tensor.scales ? EncodedScales{encode_scales(all_scales, tensor.scales->type), fresh} : EncodedScales();
}

}  // namespace

EncodedScales encode_tensor(Device& device, const PlannedTensor& tensor, const RowSource& source, bool powers_of_two,
                            const std::function<void(std::span<const std::byte>)>& take) {
  if (tensor.copied != nullptr) tensor.copied->stream(take);
  if (tensor.copied != nullptr || element_count(tensor.entry.shape) == 0) return {};
  if (!tensor.transposed) return encode_rows(device, tensor, source, powers_of_two, take);

  // The file's first row needs every row of the parameters, so the whole matrix is held.
  std::vector<std::byte> rows;
  encode_rows(device, tensor, source, powers_of_two,
              [&](std::span<const std::byte> bytes) { rows.insert(rows.end(), bytes.begin(), bytes.end()); });
  std::vector<std::byte> columns(rows.size());
  transpose_bytes(rows, tensor.entry.shape[1], tensor.width, columns);
  take(columns);
  return {};
}

}  // namespace tessera::detail
