#pragma once
// Where in a model's files each parameter is, checked against it.

#include <functional>
#include <string>
#include <vector>

#include "formats/weights/file_weight.hpp"
#include "formats/weights/tensor_map.hpp"

namespace tessera::detail {

/// The tensors that fill one parameter. Rows are counted through all its matrices.
class WeightSource {
 public:
  explicit WeightSource(const AnyParameter& parameter);

  /// Says that `run` is in `weight`, from the row `first_in_file` on.
  void add(const FileWeight& weight, const RowRun& run, std::int64_t first_in_file);

  const Matrices& matrices() const { return matrices_; }
  /// The first of the tensors, for messages.
  const CatalogEntry& entry() const { return pieces_.front().weight.entry(); }
  DType dtype() const { return pieces_.front().weight.dtype(); }

  /// Hands over a box of the parameter, and reads no more, a few megabytes at a time.
  void read(const Box& box, const std::function<void(std::span<const std::byte>)>& take) const;
  /// Whole rows, from each tensor that has some of them.
  std::vector<WeightRows> rows(std::int64_t first, std::int64_t count) const;

  /// For FP8 weights, the largest block size at which no block of the parameter spans two blocks of the files.
  ScaleBlock scale_block() const;
  /// The scales of those blocks for a rank that holds `box`, in the form that `scales_form` gives.
  std::vector<float> read_scales(const Box& box) const;

 private:
  struct Piece {
    FileWeight weight;
    std::int64_t first, count, first_in_file;
  };

  using PieceVisitor = std::function<void(const FileWeight&, std::int64_t first_in_file, std::int64_t count)>;
  void for_pieces(std::int64_t first, std::int64_t count, const PieceVisitor& visit) const;

  Dims extents_;
  Matrices matrices_;
  std::vector<Piece> pieces_;  ///< In the order of the parameter's rows.
};

/// Whether a layer computes the same without this tensor, so that loading may skip it.
inline bool may_go_unused(const std::string& name, bool quantized) {
  return name.ends_with(".inv_freq") || (quantized && is_activation_scale(name));
}

struct LocatedWeights {
  std::vector<WeightSource> sources;  ///< One for each parameter.
  std::vector<std::string> unused;
};

/// Makes all the checks of `load_weights` that come before any parameter changes. `catalog` must outlive the result.
LocatedWeights locate_weights(const ParameterList& parameters, const TensorCatalog& catalog, const WeightTable& table,
                              const std::optional<Fp8Config>& fp8);

}  // namespace tessera::detail
