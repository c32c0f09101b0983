#pragma once
// Reading the rows of one tensor of weights, with their scales if it is FP8.

#include <optional>
#include <span>
#include <vector>

#include "formats/weights/catalog.hpp"
#include "formats/weights/scales.hpp"

namespace tessera::detail {

/// Whole rows of weights on the host. Each row of codes has its own scales, so rows can be cut and joined anywhere.
struct WeightRows {
  DType dtype = DType::float32;
  std::int64_t count = 0;
  std::vector<std::byte> elements{};
  std::int64_t block_columns = ScaleBlock::all;
  std::vector<float> scales{};  ///< `[count, blocks in a row]`, if the elements are codes.
};

/// Whether weights may have this type without scales.
bool is_weight_type(DType dtype);

class FileWeight {
 public:
  /// Throws `InputError` unless the tensor is there with this shape, a type of weights, and scales if it needs them.
  /// The rows of a `transposed` one are the file's columns.
  FileWeight(const TensorCatalog& catalog, const std::string& name, const Dims& shape, std::int64_t width,
             const std::optional<Fp8Config>& config, bool transposed = false);

  const CatalogEntry& entry() const { return *entry_; }
  DType dtype() const { return *entry_->stored->dtype; }
  /// The scales, if the tensor is FP8.
  const std::optional<ScaleTensor>& scales() const { return scales_; }

  /// Reads `part` of each of some rows, which are seen with the extents `columns`. NaN codes are an `InputError`.
  void read(std::int64_t first, std::int64_t count, Dims columns, Box part, std::span<std::byte> out) const;
  /// Appends the scales of each of some rows. One that is not finite is an `InputError`.
  void read_scales(std::int64_t first, std::int64_t count, std::vector<float>& out) const;
  WeightRows rows(std::int64_t first, std::int64_t count) const;

 private:
  const CatalogEntry* entry_;  ///< The catalog must outlive this.
  const CatalogEntry* scale_entry_ = nullptr;
  std::optional<ScaleTensor> scales_;
  std::int64_t width_;
  bool transposed_;
};

}  // namespace tessera::detail
