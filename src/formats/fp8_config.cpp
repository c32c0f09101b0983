#include "formats/fp8_config.hpp"

#include <fmt/format.h>

#include "formats/config_values.hpp"
#include "formats/json.hpp"

namespace tessera::detail {
namespace {

const std::string outer_quantization = "quantization_config";
const std::string inner_quantization = "text_config.quantization_config";

/// The path of the `quantization_config`, with a final dot.
std::string quantization_section(const ModelConfig& config) {
  return (config.contains(outer_quantization) ? outer_quantization : inner_quantization) + '.';
}

std::optional<ScaleBlock> read_scale_block(const ModelConfig& config, const std::string& key) {
  const auto sides = config.find<std::vector<std::int64_t>>(key);
  if (!sides) return std::nullopt;
  if (sides->size() != 2 || std::ranges::min(*sides) < 1 || std::ranges::max(*sides) > max_width) {
    config.refuse(key, fmt::format("it must be a block's rows and columns, each from 1 to {}", max_width));
  }
  return ScaleBlock{(*sides)[0], (*sides)[1]};
}

/// `weights` is the key of one group's scheme, with a final dot.
std::optional<ScaleBlock> read_compressed_scheme(const ModelConfig& config, const std::string& weights) {
  constexpr std::string_view only_fp8 = "of compressed-tensors' schemes only symmetric FP8 is read";
  if (config.get<std::string>(weights + "type", "int") != "float") config.refuse(weights + "type", only_fp8);
  if (config.get<std::int64_t>(weights + "num_bits", 8) != 8) config.refuse(weights + "num_bits", only_fp8);
  if (!config.get<bool>(weights + "symmetric", true)) config.refuse(weights + "symmetric", only_fp8);
  const auto strategy = config.get<std::string>(weights + "strategy", "tensor");
  if (strategy == "tensor" || strategy == "channel") return std::nullopt;
  if (strategy == "block") return read_scale_block(config, weights + "block_structure");
  config.refuse(weights + "strategy", "it must be tensor, channel or block");
}

std::optional<ScaleBlock> read_compressed_tensors(const ModelConfig& config, const std::string& section) {
  if (!config.keys(section + "transform_config").empty()) {
    config.refuse(section + "transform_config", "rotated weights are not implemented");
  }
  if (config.get<std::string>(section + "format", "").find("fp4") != std::string::npos) {
    config.refuse(section + "format", "NVFP4 and MXFP4 weights are not read; use an FP8 or bfloat16 release");
  }
  std::optional<ScaleBlock> block;
  for (const std::string& group : config.keys(section + "config_groups")) {
    const std::string weights = fmt::format("{}config_groups.{}.weights", section, group);
    if (!config.contains(weights)) continue;
    const std::optional<ScaleBlock> own = read_compressed_scheme(config, weights + '.');
    if (own && block && own != block) config.refuse(weights + ".block_structure", "all groups must have one block");
    if (own) block = own;
  }
  return block;
}

void require_modelopt_fp8(const ModelConfig& config, const std::string& section) {
  const std::string key = section + (config.contains(section + "quantization") ? "quantization." : "") + "quant_algo";
  const auto algorithm = config.get<std::string>(key, "");
  if (algorithm == "FP8" || algorithm == "FP8_PER_CHANNEL_PER_TOKEN") return;
  config.refuse(key, "of ModelOpt's formats only FP8 and FP8_PER_CHANNEL_PER_TOKEN are read");
}

/// The method that the other keys of a `quantization_config` show, or "".
std::string implied_method(const ModelConfig& config, const std::string& section) {
  const auto has = [&](const char* key) { return config.contains(section + key); };
  if (has("quant_algo") || has("quantization.quant_algo")) return "modelopt";
  if (has("config_groups")) return "compressed-tensors";
  return has("fmt") || has("weight_block_size") || has("activation_scheme") ? "fp8" : "";
}

}  // namespace

std::optional<Fp8Config> read_fp8_config(const ModelConfig& config) {
  if (config.keys(outer_quantization).empty() && config.keys(inner_quantization).empty()) return std::nullopt;
  const std::string section = quantization_section(config);
  const bool is_named = config.contains(section + "quant_method");
  const auto method = config.get<std::string>(section + "quant_method", implied_method(config, section));
  if (method.starts_with("modelopt")) {
    require_modelopt_fp8(config, section);
    return Fp8Config{.method = method, .is_standard = false};
  }
  if (method == "compressed-tensors") {
    return Fp8Config{.method = method, .block = read_compressed_tensors(config, section), .is_standard = is_named};
  }
  if (method != "fp8" && method != "fbgemm_fp8") {
    config.refuse(section + "quant_method",
                  "the only quantized weights that are read are FP8: fp8, fbgemm_fp8, compressed-tensors or modelopt");
  }
  const auto format = config.get<std::string>(section + "fmt", "e4m3");
  if (format != "e4m3" && format != "e4m3fn") config.refuse(section + "fmt", "only e4m3 weights are read");
  return Fp8Config{method, read_scale_block(config, section + "weight_block_size"),
                   config.get<std::string>(section + "scale_fmt", "") == "ue8m0", is_named};
}

void erase_quantization_config(ModelConfig& config) {
  config.erase(outer_quantization);
  config.erase(inner_quantization);
}

void set_fp8_config(ModelConfig& config, const ScaleBlock& block) {
  erase_quantization_config(config);
  config.set(outer_quantization,
             fmt::format(R"({{"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", )"
                         R"("weight_block_size": [{}, {}]}})",
                         block.rows, block.columns));
}

void list_unquantized(ModelConfig& config, std::set<std::string> modules) {
  const std::string section = quantization_section(config);
  const bool compressed = config.get<std::string>(section + "quant_method") == "compressed-tensors";
  // transformers reads `modules_to_not_convert`, and vLLM `ignored_layers`.
  const std::vector<std::string> keys = compressed
                                            ? std::vector<std::string>{"ignore"}
                                            : std::vector<std::string>{"modules_to_not_convert", "ignored_layers"};
  for (const std::string& key : keys) {
    for (const std::string& listed : config.get<std::vector<std::string>>(section + key, {})) modules.insert(listed);
  }
  const Json list = Json::strings({modules.begin(), modules.end()});
  for (const std::string& key : keys) config.set(section + key, list.dump());
}

}  // namespace tessera::detail
