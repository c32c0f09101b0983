#include "config.hpp"

#include <string>
#include <tessera/models/dense_reader.hpp>

namespace gpt2 {
namespace {

void refuse_other_maths(const tessera::ModelConfig& json) {
  tessera::check_architecture(json, {.architectures = {"GPT2LMHeadModel"}});
  const auto activation = json.get<std::string>("activation_function", "gelu_new");
  if (activation != "gelu_new" && activation != "gelu_pytorch_tanh")
    json.refuse("activation_function", "only gelu_new is implemented");
  for (const char* key : {"scale_attn_weights", "tie_word_embeddings"}) {
    if (!json.get<bool>(key, true)) json.refuse(key, "only true is implemented");
  }
  for (const char* key : {"scale_attn_by_inverse_layer_idx", "add_cross_attention"}) {
    if (json.get<bool>(key, false)) json.refuse(key, "only false is implemented");
  }
  // transformers would let these override GPT-2's own keys.
  for (const char* key : {"hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings"}) {
    if (json.contains(key)) json.refuse(key, "GPT-2's sizes are n_embd, n_layer, n_head and n_positions");
  }
}

}  // namespace

Config Config::from(const tessera::ModelConfig& json) {
  refuse_other_maths(json);
  const auto size = [&](const char* key, std::int64_t fallback, std::int64_t most) {
    return json.get_in_range<std::int64_t>(key, fallback, 1, most);
  };
  const auto number = [&](const char* key, double fallback, double least, double most) {
    return static_cast<float>(json.get_in_range<double>(key, fallback, least, most));
  };
  Config config;
  config.vocab_size = size("vocab_size", 50257, 1 << 24);
  config.positions = size("n_positions", 1024, 1 << 24);
  config.width = size("n_embd", 768, 1 << 16);
  config.mlp_width = size("n_inner", 4 * config.width, 1 << 18);
  config.layers = size("n_layer", 12, 1 << 10);
  config.heads = size("n_head", 12, 1 << 12);
  if (config.width % config.heads != 0) json.refuse("n_embd", "it must be a multiple of n_head");
  config.norm_epsilon = number("layer_norm_epsilon", 1e-5, 1e-30, 1);
  config.init_std = number("initializer_range", 0.02, 0, 1);
  config.embedding_dropout = number("embd_pdrop", 0.1, 0, 0.99);
  config.residual_dropout = number("resid_pdrop", 0.1, 0, 0.99);
  return config;
}

}  // namespace gpt2
