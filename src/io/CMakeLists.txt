target_sources(tessera PRIVATE
  any_config.cpp
  companion_files.cpp
  deepseek_config.cpp
  dense_config.cpp
  event_file.cpp
  family.cpp
  file.cpp
  fp8_config.cpp
  hybrid_config.cpp
  json.cpp
  media_marks.cpp
  model_config.cpp
  presets.cpp
  quantization_rules.cpp
  qwen3_moe_config.cpp
  qwen_experts.cpp
  rope_reader.cpp
  safetensors.cpp
  safetensors_header.cpp
  signature.cpp
  trace.cpp
  unicode.cpp
  weight_files.cpp
  weight_folder.cpp
  data/byte_stream.cpp
  data/columns.cpp
  data/corpus.cpp
  data/data_folder.cpp
  data/data_format.cpp
  data/data_source.cpp
  data/decompressor.cpp
  data/id_file.cpp
  data/json_reader.cpp
  data/json_rows.cpp
  data/npy_ids.cpp
  data/row_shape.cpp
  data/rows.cpp
  data/scratch_ids.cpp
  data/selection.cpp
  data/table_header.cpp
  data/table_reader.cpp
  data/table_record.cpp
  data/text_reader.cpp
  data/token_data.cpp
  data/token_file.cpp
  data/tool_rows.cpp
  hub/cache.cpp
  hub/checksum.cpp
  hub/hub_model.cpp
  hub/hub_options.cpp
  hub/remote.cpp
  jinja/budget.cpp
  jinja/filters.cpp
  jinja/functions.cpp
  jinja/lexer.cpp
  jinja/operators.cpp
  jinja/parser.cpp
  jinja/render.cpp
  jinja/scopes.cpp
  jinja/spelling.cpp
  jinja/strings.cpp
  jinja/text.cpp
  jinja/value.cpp
  output/export_record.cpp
  output/folder_change.cpp
  output/log_file.cpp
  output/places.cpp
  tokenizer/added_tokens.cpp
  tokenizer/byte_bpe.cpp
  tokenizer/character_bpe.cpp
  tokenizer/chat.cpp
  tokenizer/chat_encoder.cpp
  tokenizer/chat_input.cpp
  tokenizer/chat_replies.cpp
  tokenizer/chat_template.cpp
  tokenizer/chat_tokens.cpp
  tokenizer/merges.cpp
  tokenizer/parts.cpp
  tokenizer/pattern.cpp
  tokenizer/piecewise.cpp
  tokenizer/preformatted.cpp
  tokenizer/reader.cpp
  tokenizer/sentencepiece.cpp
  tokenizer/settings.cpp
  tokenizer/stages.cpp
  tokenizer/tokenizer.cpp
  tokenizer/vocabulary.cpp
  weights/catalog.cpp
  weights/export_plan.cpp
  weights/file_weight.cpp
  weights/load.cpp
  weights/row_sources.cpp
  weights/save.cpp
  weights/scales.cpp
  weights/stacked_names.cpp
  weights/tables.cpp
  weights/tensor_encoder.cpp
  weights/tensor_map.cpp
  weights/weight_source.cpp)
target_link_libraries(tessera PRIVATE OpenSSL::Crypto tessera::pcre2 tessera::sentencepiece tessera::utf8proc)

if(TESSERA_WITH_CURL)
  target_sources(tessera PRIVATE hub/http_curl.cpp)
  target_link_libraries(tessera PRIVATE CURL::libcurl)
else()
  target_sources(tessera PRIVATE hub/http_absent.cpp)
endif()

target_link_libraries(tessera PRIVATE tessera::zlib tessera::zstd)
if(TESSERA_WITH_PARQUET)
  target_sources(tessera PRIVATE data/parquet/reader.cpp)
  target_link_libraries(tessera PRIVATE Parquet::parquet_shared)
else()
  target_sources(tessera PRIVATE data/parquet/absent.cpp)
endif()
