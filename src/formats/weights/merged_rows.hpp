#pragma once
// An export of an adapted model has W + s B A in the place of W, and no tensors for the factors.

#include <map>
#include <vector>

#include "formats/weights/row_sources.hpp"

namespace tessera::detail {

/// All of a parameter's elements on the first rank, and none on the others. Every rank must call it.
std::vector<float> on_first_rank(const AnyParameter& parameter);

/// Adds the adapters' updates to the rows of another source, in float32.
class MergedRows : public RowSource {
 public:
  /// `base`, which must outlive it, gives the rows of `parameters`.
  MergedRows(RowSource& base, const ParameterList& parameters, Device& device)
      : base_(base), parameters_(parameters.begin(), parameters.end()), device_(device) {}

  void prepare(const PlannedTensor& tensor) override;
  std::vector<WeightRows> read(const RowRun& run) const override;

 private:
  /// `a` is [matrices, rank, columns], and `scaled_b` [rows of all matrices, rank].
  struct Factors {
    Array a, scaled_b;
  };

  RowSource& base_;
  std::vector<NamedParameter> parameters_;
  Device& device_;
  std::map<std::size_t, Factors> held_;
};

}  // namespace tessera::detail
