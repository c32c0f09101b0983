#pragma once
// Which rows of which parameters each tensor of a file holds. Loading and saving go through the same map.

#include <optional>
#include <string>
#include <vector>

#include "formats/weights/catalog.hpp"
#include "tessera/formats/weight_table.hpp"
#include "tessera/nn/module.hpp"

namespace tessera::detail {

/// A parameter as files see it: a matrix, or one for each expert. A vector is one column.
struct Matrices {
  explicit Matrices(const AnyParameter& parameter);

  std::size_t first_row_dim = 0, first_column_dim = 0;  ///< Indices of the parameter's dimensions.
  std::int64_t count = 1, height = 1, width = 1;
};

/// Consecutive rows of a parameter, counted through all its matrices.
struct RowRun {
  std::size_t parameter;  ///< The parameter's index in the list.
  std::int64_t first, count;
};

struct MappedTensor {
  std::string name;
  Dims shape;
  std::int64_t width = 1;    ///< The elements in a row.
  std::vector<RowRun> runs;  ///< End to end, they are the tensor.
  bool quantizable = false;  ///< A linear layer's weight that the table does not spare.
  bool transposed = false;   ///< The rows are the file's columns. `shape` is the file's.
};

/// What decides between the layouts that a table allows.
struct MapChoices {
  const TensorCatalog& source;          ///< The files whose layout is followed, where they have the tensors.
  std::optional<bool> stack_experts{};  ///< Overrides the source.
};

/// The tensors, in the order of their first parameters.
std::vector<MappedTensor> map_tensors(const ParameterList& parameters, const WeightTable& table,
                                      const MapChoices& choices);

/// Whether the last parts of a dotted name are `end`.
bool ends_in(const std::string& name, const std::string& end);
bool ends_in_any(const std::string& name, const std::vector<std::string>& ends);

}  // namespace tessera::detail
