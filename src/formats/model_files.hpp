#pragma once
// The names in a Hugging Face folder that more than one reader or writer needs.

namespace tessera::detail::model_files {

inline constexpr const char* config = "config.json";
inline constexpr const char* generation_config = "generation_config.json";
inline constexpr const char* weights = "model.safetensors";
inline constexpr const char* weight_index = "model.safetensors.index.json";
inline constexpr const char* tokenizer = "tokenizer.json";
inline constexpr const char* sentencepiece = "tokenizer.model";
inline constexpr const char* tokenizer_config = "tokenizer_config.json";
inline constexpr const char* chat_template = "chat_template.jinja";
inline constexpr const char* chat_template_in_json = "chat_template.json";
/// The one folder within a model's. It has the templates that transformers knows by name.
inline constexpr const char* more_templates = "additional_chat_templates";
inline constexpr const char* tool_use_template = "additional_chat_templates/tool_use.jinja";
inline constexpr const char* adapter_config = "adapter_config.json";
inline constexpr const char* adapter_weights = "adapter_model.safetensors";
inline constexpr const char* adapter_record = "tessera_adapter.json";
inline constexpr const char* export_record = "tessera_export.json";

}  // namespace tessera::detail::model_files
