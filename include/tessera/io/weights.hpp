#pragma once
// Parameters to and from Hugging Face folders. A parameter's path is its tensor's name, unless a `WeightTable` says
// otherwise. docs/files.md describes the files.
//
// Loading passes over the factors of adapters. Saving merges each adapter into its weight.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tessera/formats/weight_table.hpp"
#include "tessera/io/model_config.hpp"
#include "tessera/nn/module.hpp"

namespace tessera {

/// Fills every parameter; each rank reads only its own part. Returns the names of the tensors that nothing used.
///
/// A tensor that is missing or has another shape or type is an `InputError`, raised before any parameter changes. So is
/// an unused one within a numbered layer that is used, an FP8 one without scales, and an unused scale. NaN codes and
/// scales that are not finite are refused as they are read. BF16 and FP8 weights stay so until they are trained.
///
/// `config` gives the FP8 block size. The default table is that of its family, in the registry that made the model.
std::vector<std::string> load_weights(const ParameterList& model, const std::filesystem::path& folder,
                                      const ModelConfig& config, const std::optional<WeightTable>& table = {});
/// The same with the folder's `config.json`, if it has one.
std::vector<std::string> load_weights(const ParameterList& parameters, const std::filesystem::path& folder);

/// Whether the folder has a tensor for every parameter. Shapes and types are not checked.
bool has_all_weights(const ParameterList& model, const std::filesystem::path& folder, const ModelConfig& config);

/// `initialize`, except that under an FP8 config the linear layers become codes, as `load_weights` would leave them.
void initialize_as_stored(const ParameterList& model, const ModelConfig& config, std::uint64_t seed);

/// How weights are written.
struct SaveOptions {
  /// float32, bfloat16, float16, or e4m3 for FP8 linear layers.
  DType dtype = DType::float32;
  /// Larger models become several files and an index.
  std::int64_t max_file_bytes = std::int64_t{4} << 30;
  /// The model folder that the weights came from, or what `record_source` kept of it. The new files get its names, its
  /// layout, its kind of FP8 scales, and its tensors that no parameter uses.
  std::optional<std::filesystem::path> source{};
  /// The side of the square blocks that share an FP8 scale. By default they are the source's, or else 128.
  std::optional<std::int64_t> fp8_block{};
  /// One tensor for all of a layer's experts, or one for each. By default as in the source; newly FP8 ones are apart.
  std::optional<bool> stack_experts{};
  /// Stacks the tensors of like layers, as a scan over layers wants them. Only tessera reads that layout.
  bool stack_layers = false;
  /// By default that of the config's family, in the registry that made the model.
  std::optional<WeightTable> table{};
  /// Called on the first rank to put the tokenizer and the like into a folder, from which they arrive with the weights.
  /// Those that the destination had then go. Without it they stay.
  std::function<void(const std::filesystem::path& folder)> add_files{};
};

/// What was written, as the first rank knows it.
struct SaveSummary {
  std::int64_t fp8_tensors = 0;      ///< Not counting their scales.
  std::int64_t carried_tensors = 0;  ///< The source's that no parameter uses.
  /// Why transformers would refuse or misread the FP8 weights, if it would.
  std::optional<std::string> beyond_transformers{};
  /// Weights that were FP8 in the source got fresh codes. That adds an error.
  bool requantized = false;
  /// Where files were moved that were in the model's way, and that tessera had not written.
  std::optional<std::filesystem::path> set_aside{};
};

/// Writes the weights, and `config.json` with their type and a `quantization_config` if any is FP8. Every rank must
/// call it. It gathers one tensor's parameters at a time, and the first rank writes.
///
/// Weights that are still the FP8 codes that were loaded keep those; others get fresh scales. A tied parameter is
/// written once, unless the source repeats it. The folder changes in one step. One that another process is
/// writing to, a checkpoint, or a part of the hub's cache is an `InputError`.
SaveSummary save_model(const ParameterList& parameters, const ModelConfig& config, const std::filesystem::path& folder,
                       const SaveOptions& options = {});

/// The same without a config, and therefore not as FP8.
void save_weights(const ParameterList& parameters, const std::filesystem::path& folder,
                  const SaveOptions& options = {});

/// Gives values to some parameters.
using FillParameters = std::function<void(const ParameterList&)>;

/// `save_model` for parameters that have no values and get none, so that the model is never in memory. The weights are
/// streamed from `options.source`, or else `fill` is called with a short-lived twin of one parameter at a time.
///
/// From FP8 to FP8 it keeps every value or throws `InputError`, unless `fp8_block` asks for other blocks.
SaveSummary convert_model(const ParameterList& model, const ModelConfig& config, const std::filesystem::path& folder,
                          const SaveOptions& options, const FillParameters& fill = {});

/// Writes to `file` all that saving needs of `source`, which is no more than names for the weights that the parameters
/// hold. A checkpoint with that file can be exported once the source is gone. It does not communicate.
void record_source(const ParameterList& model, const ModelConfig& config, const std::filesystem::path& source,
                   const std::filesystem::path& file, const std::optional<WeightTable>& table = {});

}  // namespace tessera
