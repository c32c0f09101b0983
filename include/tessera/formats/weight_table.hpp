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
  std::string name;                ///< The tensor's name in files.
  std::vector<std::string> parts;  ///< The parameters, in the order of their rows.
  /// A parameter whose first extent is a number of groups. The tensor then has the first group of each part, then the
  /// second of each, and so on. If empty, each part is in one piece.
  std::string grouped_like{};
  bool depthwise = false;  ///< It is `[rows, 1, columns]`, as PyTorch holds a depthwise convolution.
};

/// A tensor beside the model's own that repeats one of its parameters, and is therefore written afresh after training.
struct RepeatedTensor {
  std::string name;       ///< The end of the tensor's name.
  std::string parameter;  ///< The whole path of the parameter that it repeats.
};

/// A start of parameters' paths that files may spell otherwise.
struct RenamedPrefix {
  std::string path;  ///< Such as "model.".
  /// The spellings, of which one may be empty. Files are read by the longest that they have. An export follows its
  /// source, and without one uses the first.
  std::vector<std::string> in_files;
};

/// What is not listed here is stored under its parameter's path, in its `saved_shape`; for experts, see
/// `ExpertStorage`. Tensors are listed by the ends of their names, in whole parts such as "c_proj.weight".
struct WeightTable {
  std::vector<JoinedTensor> joined{};      ///< Tensors that hold several parameters, or one under another name.
  std::vector<RepeatedTensor> repeated{};  ///< Tensors that copy a parameter.
  /// Linear layers' weights that are not quantized to FP8, unless the source has them so. Routers need not be listed:
  /// their `ParameterOptions::operation` keeps them out.
  std::vector<std::string> unquantized{};
  /// Matrices that files hold as `[in, out]`. A joined one is transposed as a whole. None is stored as FP8.
  std::vector<std::string> transposed{};
  /// Tensors that are no weights, such as attention masks. They are neither read nor written.
  std::vector<std::string> ignored{};
  /// The first that fits a path applies. The default also reads the language model of a multimodal release.
  std::vector<RenamedPrefix> prefixes{{"model.", {"model.", "model.language_model."}}};
  /// Unless a source says otherwise, experts are written stacked. Both layouts are always read.
  bool stacks_experts = false;
  /// The config's key for the number of layers, by which an export notices that its source has more. A registry sets
  /// it from the family.
  std::string layers_key = "num_hidden_layers";
  /// Whether `AutoModelForCausalLM` loads it as a multimodal class, whose adapters have `language_model.` in their
  /// names.
  bool adapts_as_multimodal = false;
  /// If set, the `model_type` of exports. It is for a model that transformers knows only under another type.
  std::string exported_type{};
};

/// The table for the config's `model_type` among the shipped families, or the default one for any other type.
WeightTable weight_table(const ModelConfig& config);

}  // namespace tessera
