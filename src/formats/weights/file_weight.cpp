#include "formats/weights/file_weight.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "formats/weights/transpose.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

bool has_nan_code(std::span<const std::byte> codes) {
  // Eight codes at a time: adding 1 to a magnitude carries into the sign only if it is 0x7F, which is NaN.
  constexpr std::uint64_t ones = 0x0101010101010101;
  const auto carries = [](const std::byte* from, std::size_t count) {
    std::uint64_t word = 0;
    std::memcpy(&word, from, count);
    return ((word & 0x7F * ones) + ones) & 0x80 * ones;
  };
  std::uint64_t found = 0;
  for (; codes.size() >= 8; codes = codes.subspan(8)) found |= carries(codes.data(), 8);
  return found != 0 || (!codes.empty() && carries(codes.data(), codes.size()) != 0);
}

}  // namespace

bool is_weight_type(DType dtype) {
  return dtype == DType::float32 || dtype == DType::bfloat16 || dtype == DType::float16;
}

FileWeight::FileWeight(const TensorCatalog& catalog, const std::string& name, const Dims& shape, std::int64_t width,
                       const std::optional<Fp8Config>& config, bool transposed)
    : entry_(&catalog.at(name)), width_(width), transposed_(transposed) {
  const std::optional<DType> dtype = entry_->stored->dtype;
  const bool may_be_fp8 = !transposed && (shape.size() < 2 || shape.back() == width);
  if (!dtype || !(is_weight_type(*dtype) || (entry_->is_fp8() && may_be_fp8))) {
    refuse(entry_->file.path(), "the tensor '{}' is {}, and weights are read from F32, F16{}", name, entry_->type(),
           may_be_fp8 ? ", BF16 or F8_E4M3" : " or BF16");
  }
  if (entry_->shape != shape) {
    refuse(entry_->file.path(), "the tensor '{}' has the shape {}, and the model's config calls for {}", name,
           to_string(entry_->shape), to_string(shape));
  }
  if (!entry_->is_fp8()) return;
  scales_ = find_scales(catalog, *entry_, shape, config);
  scale_entry_ = &catalog.at(scales_->name);
}

void FileWeight::read(std::int64_t first, std::int64_t count, Dims columns, Box part, std::span<std::byte> out) const {
  const std::int64_t rows = element_count(entry_->shape) / width_;
  if (transposed_) {
    const std::int64_t part_width = element_count(part.extents);
    columns.push_back(rows);
    part.origin.push_back(first);
    part.extents.push_back(count);
    std::vector<std::byte> stored(out.size());
    entry_->read(columns, part, stored);
    return transpose_bytes(stored, part_width, count, out);
  }
  columns.insert(0, rows);
  part.origin.insert(0, first);
  part.extents.insert(0, count);
  entry_->read(columns, part, out);
  if (scales_ && has_nan_code(out)) refuse(entry_->file.path(), "the FP8 tensor '{}' has NaN codes", entry_->name);
}

void FileWeight::read_scales(std::int64_t first, std::int64_t count, std::vector<float>& out) const {
  const ScaleTensor& scales = scales_.value();
  const std::int64_t total = element_count(scales.shape), across = scales.grid()[1];
  const std::int64_t top = scales.grid_row(first), taken = (scales.grid_row(first + count - 1) + 1 - top) * across;
  std::vector<std::byte> bytes(taken * (scale_entry_->bytes() / total));
  scale_entry_->read({total}, {{top * across}, {taken}}, bytes);
  const std::vector<float> grid = decode_scales(bytes, scales.type);
  if (!std::ranges::all_of(grid, [](float scale) { return std::isfinite(scale); })) {
    refuse(scale_entry_->file.path(), "the scales '{}' are not all finite", scales.name);
  }
  for (std::int64_t row = first; row < first + count; ++row) {
    const auto start = grid.begin() + (scales.grid_row(row) - top) * across;
    out.insert(out.end(), start, start + across);
  }
}

WeightRows FileWeight::rows(std::int64_t first, std::int64_t count) const {
  WeightRows rows{dtype(), count, std::vector<std::byte>(count * width_ * size_of(dtype()))};
  read(first, count, {width_}, Box::whole({width_}), rows.elements);
  if (!scales_) return rows;
  rows.block_columns = scales_->block.columns;
  read_scales(first, count, rows.scales);
  return rows;
}

}  // namespace tessera::detail
