#pragma once
// Which tensors an export has, in which types, and what its config says of them. Nothing here reads a weight.

#include <optional>
#include <string>
#include <vector>

#include "formats/weights/file_weight.hpp"
#include "formats/weights/tensor_map.hpp"
#include "tessera/io/weights.hpp"

namespace tessera::detail {

/// A tensor to write. It is made of the parameters' rows, or else it is carried over from the source.
struct PlannedTensor {
  SafetensorsWriter::Entry entry;
  std::int64_t width = 1;                ///< The elements in a row.
  std::optional<ScaleTensor> scales{};   ///< Set if the tensor is FP8.
  std::vector<RowRun> runs{};            ///< The parameters' rows that make it up.
  std::optional<FileWeight> carried{};   ///< The source's FP8 weights, which may have to be converted.
  const CatalogEntry* copied = nullptr;  ///< The source's tensor, if its bytes are copied as they are.
  bool transposed = false;               ///< The rows are the file's columns.
  bool trained_from_fp8 = false;         ///< Its weights were FP8 codes, and may have moved a little since.
};

struct ExportPlan {
  std::vector<PlannedTensor> tensors;
  ModelConfig config;
  bool scales_are_powers_of_two = false;
  bool from_fp8 = false;
  bool must_keep_codes = false;  ///< Only the layout changes, so rounding again would be a loss that nobody asked for.
  SaveSummary summary{};
};

/// What an export takes from the files that a model came from.
class ExportSource {
 public:
  /// Without a `path`, it has no tensors. `config` is the model's.
  ExportSource(const std::optional<std::filesystem::path>& path, const ModelConfig& config, const WeightTable& table);

  const TensorCatalog& catalog() const { return catalog_; }
  const std::optional<Fp8Config>& fp8() const { return fp8_; }
  /// The tensors that are to be carried over into a model that has `mapped`, without the scales of any weights.
  std::vector<const CatalogEntry*> unused(const std::vector<MappedTensor>& mapped) const;
  /// The parameters, with the names of the tensors that repeat them as further paths.
  ParameterList with_repeats(const ParameterList& parameters, const WeightTable& table) const;

 private:
  std::vector<const CatalogEntry*> unmapped(const std::vector<MappedTensor>& mapped) const;

  TensorCatalog catalog_;
  std::optional<Fp8Config> fp8_;
  std::vector<std::string> ignored_;
  bool trimmed_ = false;  ///< The model has another number of layers, so the source's others have no place in it.
};

/// `unchanged` says that the weights are read from the source itself. `source` must outlive the result.
ExportPlan plan_export(const ParameterList& parameters, const ModelConfig& config, const WeightTable& table,
                       const ExportSource& source, const SaveOptions& options, bool unchanged);

}  // namespace tessera::detail
