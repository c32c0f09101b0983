#pragma once
// For the authors of families: reads the keys that most decoders in transformers spell alike.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/models/dense_config.hpp"
#include "tessera/models/family.hpp"
#include "tessera/models/rope_reader.hpp"
#include "tessera/nn/experts_config.hpp"

namespace tessera {

/// How one `model_type` uses the common keys. The sizes are those that transformers assumes where a config is silent.
struct DenseDialect {
  std::vector<std::string> architectures;     ///< The classes that a config may name. Messages give the first.
  std::int64_t vocab_size = 0;                ///< The default of `vocab_size`.
  std::int64_t hidden_size = 0;               ///< The default of `hidden_size`.
  std::int64_t intermediate_size = 0;         ///< The default of `intermediate_size`.
  std::int64_t layers = 0;                    ///< The default of `num_hidden_layers`.
  std::int64_t heads = 0;                     ///< The default of `num_attention_heads`.
  std::optional<std::int64_t> kv_heads{};     ///< Without a default, there are as many as query heads.
  std::optional<std::int64_t> head_dim{};     ///< Without a default, the heads divide the hidden size among them.
  std::int64_t max_positions = 0;             ///< The default of `max_position_embeddings`.
  std::string head_dim_key = "head_dim";      ///< The key that `head_dim` is read from.
  bool qk_norm = false;                       ///< The model normalises query and key heads.
  bool may_have_mlp_bias = false;             ///< Otherwise `mlp_bias` is refused.
  bool heads_divide_hidden_size = false;      ///< transformers insists on that, whatever `head_dim` is.
  bool rotates_halves = true;                 ///< `rope_interleaved` is refused.
  bool rotates_whole_heads = true;            ///< An odd `head_dim` is refused.
  bool may_bring_code = false;                ///< `auto_map` may name the release's own copy of the first class.
  std::vector<std::string> rope_keys{};       ///< Rotary keys that the family reads or ignores itself.
  RopeSpelling rope{};                        ///< The keys of the rotary settings, and the default base.
  bool ties_head = false;                     ///< The default of `tie_word_embeddings`.
  std::optional<std::int64_t> padding_id{};   ///< The default of `pad_token_id`.
  std::string activation_key = "hidden_act";  ///< The key that names the activation.
  /// The names of the model's activation. Messages give the first.
  std::vector<std::string> activations{"silu", "swish"};
};

/// Refuses any `model_type` but these.
void require_model_type(const ModelConfig& config, const std::vector<std::string>& types);

/// Refuses a config that asks for another class, for code of its own, for a quantization other than FP8, or for
/// another activation. `read_dense_config` calls it; a family calls it for what stands beside `text_config`.
void check_architecture(const ModelConfig& config, const DenseDialect& dialect);

/// Reads the common keys. The family still has to look at `layer_types` and at sliding windows.
DenseConfig read_dense_config(const ModelConfig& config, const DenseDialect& dialect);

/// Refuses a `layer_types` with anything but full attention.
void require_full_attention(const ModelConfig& config);
/// Refuses a `sliding_window` or `attention_chunk_size` within the context, unless `layer_types` overrides it.
/// transformers' cache applies them to any model, once a sequence is that long.
void require_no_window(const ModelConfig& config, const DenseConfig& base);
/// Whether `use_sliding_window` is on, and `sliding_window` is not null.
bool switches_on_window(const ModelConfig& config);
/// `sliding_window`, which is 4096 if the key is absent, and none if it is null.
std::optional<std::int64_t> read_sliding_window(const ModelConfig& config);
/// `DenseConfig::windows`: `window` for each layer that `layer_types` calls "sliding_attention". Without that key,
/// `slides` says which layers have it, if there is a window at all.
std::vector<std::optional<std::int64_t>> read_windows(const ModelConfig& config, std::int64_t layers,
                                                      std::optional<std::int64_t> window,
                                                      const std::function<bool(std::int64_t layer)>& slides);
/// For `ModelFamily::before_setting`. If `path` is one of `keys`, it removes the `layer_types` that would override it.
void drop_layer_types_for(ModelConfig& config, std::string_view path, const std::vector<std::string>& keys);

/// What a family has besides a dense model's matrices.
struct FurtherSizes {
  std::optional<ExpertsConfig> experts{};  ///< The experts of each layer.
  std::int64_t layers = 0;                 ///< Further layers, such as prediction modules.
  std::int64_t widest_input = 0;           ///< The widest input of the family's own projections.
  std::int64_t widest_output = 0;          ///< The widest output of those projections.
};

/// Refuses sizes that are each in range, but whose products would overflow the counts of a model's bytes, or fill the
/// memory with its tensors' names.
void check_model_size(const ModelConfig& config, const DenseConfig& base, const FurtherSizes& further = {});

/// The keys that `read_dense_config` knows in every family, and then `more`.
std::vector<std::string> dense_keys_and(const std::vector<std::string>& more);

/// Describes a model without routers, whose vocabulary, layers, windows and context are those of `base`.
ModelDescription describe_dense(FamilyConfig config, const DenseConfig& base);

}  // namespace tessera
