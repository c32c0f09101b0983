target_sources(tessera PRIVATE
  companion_files.cpp
  dense_config.cpp
  file.cpp
  json.cpp
  model_config.cpp
  npy_ids.cpp
  presets.cpp
  rope_reader.cpp
  safetensors.cpp
  safetensors_header.cpp
  signature.cpp
  text_ids.cpp
  token_data.cpp
  weight_folder.cpp
  weights.cpp)
