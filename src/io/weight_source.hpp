#pragma once
// Which tensors of a model folder hold a parameter.

#include <string>
#include <unordered_set>
#include <vector>

#include "tessera/io/weight_folder.hpp"
#include "tessera/nn/module.hpp"

namespace tessera::detail {

bool is_weight_type(DType dtype);

/// Tensors of one shape whose elements, end to end, are those of a parameter.
struct SavedTensors {
  std::vector<std::string> names;
  Dims shape;
};

/// One tensor named `path`, or one for each expert.
SavedTensors saved_tensors(const std::string& path, const AnyParameter& parameter);

/// The tensors that are to fill a parameter, checked against it.
class WeightSource {
 public:
  /// Throws `InputError` if a tensor is missing or does not fit.
  WeightSource(const WeightFolder& folder, const std::string& path, const AnyParameter& parameter);

  DType dtype() const { return dtype_; }
  const std::vector<std::string>& names() const { return names_; }
  /// Reads a box of the parameter, and no more.
  std::vector<std::byte> read(const Box& box) const;

 private:
  WeightFolder folder_;
  std::vector<std::string> names_;
  DType dtype_;
  Dims shape_;                  ///< Of one tensor, with as many dimensions as the parameter.
  std::int64_t first_row_ = 0;  ///< Of the parameter, in the second dimension of a stacked tensor.
};

/// A tied parameter may be stored under any of its paths, but where it has several they must agree. Adds the names of
/// all its tensors to `used`.
WeightSource find_source(const WeightFolder& folder, const NamedParameter& entry,
                         std::unordered_set<std::string>& used);

}  // namespace tessera::detail
