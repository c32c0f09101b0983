target_sources(tessera PRIVATE
  file.cpp
  json.cpp
  safetensors.cpp
  safetensors_header.cpp
  signature.cpp
  suggest.cpp)
