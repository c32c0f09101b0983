#pragma once
// The `quantization_config` of FP8 checkpoints.

#include <optional>
#include <set>
#include <string>

#include "tessera/io/model_config.hpp"
#include "tessera/runtime/scale_block.hpp"

namespace tessera::detail {

struct Fp8Config {
  std::string method;
  std::optional<ScaleBlock> block;  ///< None if there is a scale for each output channel or each tensor.
  bool powers_of_two = false;       ///< Every scale is a power of two, whatever type holds it.
  bool is_standard = true;          ///< transformers knows the `method`, so an export may keep this config.
};

/// Reads the `quantization_config`, if there is one. Anything but FP8 weights is an `InputError`.
std::optional<Fp8Config> read_fp8_config(const ModelConfig& config);

void erase_quantization_config(ModelConfig& config);
/// Replaces the `quantization_config` by the usual one for FP8 blocks.
void set_fp8_config(ModelConfig& config, const ScaleBlock& block);
/// Adds to the modules that the `quantization_config` lists as not quantized.
void list_unquantized(ModelConfig& config, std::set<std::string> modules);

}  // namespace tessera::detail
