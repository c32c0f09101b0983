#pragma once
// How a family's files differ from its parameters. Loading, saving and the checks of shapes all follow one table.

#include <string>
#include <vector>

#include "tessera/io/model_config.hpp"

namespace tessera {

/// A tensor that holds the rows of several parameters. Its shape follows from theirs, and FP8 scales follow their rows.
///
/// Names and paths here are the ends of the whole ones, such as "in_proj_qkv.weight".
struct JoinedTensor {
  std::string name;                ///< In files.
  std::vector<std::string> parts;  ///< The parameters, in the order of their rows.
  /// A parameter whose first extent is a number of groups. The tensor then has the first group of each part, then the
  /// second of each, and so on. If empty, each part is in one piece.
  std::string grouped_like{};
  bool depthwise = false;  ///< It is `[rows, 1, columns]`, as PyTorch holds a depthwise convolution.
};

/// A tensor beside the model's own that repeats one of its parameters, and is therefore written afresh after training.
struct RepeatedTensor {
  std::string name;       ///< The end of its name.
  std::string parameter;  ///< The whole path.
};

/// What is not listed here is stored under its parameter's path, in its `saved_shape`; for experts, see
/// `ExpertStorage`.
struct WeightTable {
  std::vector<JoinedTensor> joined{};      ///< Tensors that hold several parameters.
  std::vector<RepeatedTensor> repeated{};  ///< Tensors that copy one.
  /// The ends of the names of linear layers' weights that are not quantized to FP8, unless the source has them so.
  /// Routers need not be listed: their `ParameterOptions::operation` keeps them out.
  std::vector<std::string> unquantized{};
  /// Unless a source says otherwise, "model.language_model." is written for "model.". Both are always read.
  bool nested = false;
  /// Unless a source says otherwise, experts are written stacked. Both layouts are always read.
  bool stacks_experts = false;
};

/// The table for the config's `model_type`, or the default one for a type that tessera does not ship.
WeightTable weight_table(const ModelConfig& config);

}  // namespace tessera
