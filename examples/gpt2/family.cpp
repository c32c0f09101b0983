#include "family.hpp"

#include "model.hpp"

namespace gpt2 {
namespace {

ModelDescription describe(const ModelConfig& json) {
  const Config config = Config::from(json);
  return {.config = FamilyConfig(config),
          .vocab_size = config.vocab_size,
          .layers = config.layers,
          .max_positions = config.positions};
}

WeightTable table(const ModelConfig& /*json*/) {
  return {.joined = {{"attn.c_attn.weight", {"attn.q_proj.weight", "attn.k_proj.weight", "attn.v_proj.weight"}},
                     {"attn.c_attn.bias", {"attn.q_proj.bias", "attn.k_proj.bias", "attn.v_proj.bias"}},
                     {"attn.c_proj.weight", {"attn.o_proj.weight"}},
                     {"attn.c_proj.bias", {"attn.o_proj.bias"}}},
          // transformers' Conv1D holds its weight as [in, out].
          .transposed = {"c_attn.weight", "c_proj.weight", "c_fc.weight"},
          // Older files hold the causal mask.
          .ignored = {"attn.bias", "attn.masked_bias"},
          // The published files were saved without the class that adds the head, and so without its prefix.
          .prefixes = {{"transformer.", {"transformer.", ""}}}};
}

Preset preset(const std::string& name, int width, int layers, int heads) {
  return {.name = name,
          .json = R"({"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2", "eos_token_id": 50256, "n_embd": )" +
                  std::to_string(width) + R"(, "n_layer": )" + std::to_string(layers) + R"(, "n_head": )" +
                  std::to_string(heads) + "}",
          .hub_id = "openai-community/" + name};
}

}  // namespace

ModelFamily family() {
  return {.name = "gpt2",
          .model_types = {"gpt2"},
          .describe = describe,
          .build = model_builder<Model, Config>(),
          .keys = {"vocab_size", "n_positions", "n_embd", "n_inner", "n_head", "layer_norm_epsilon",
                   "initializer_range", "embd_pdrop", "resid_pdrop", "eos_token_id"},
          .layers_key = "n_layer",
          .weight_table = table,
          .presets = {preset("gpt2", 768, 12, 12), preset("gpt2-medium", 1024, 24, 16),
                      preset("gpt2-large", 1280, 36, 20), preset("gpt2-xl", 1600, 48, 25)}};
}

}  // namespace gpt2
