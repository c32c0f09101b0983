#pragma once
// The shipped families. Each is a folder here, whose namespace has the two functions below.

#include <vector>

#include "tessera/models/family.hpp"

#define TESSERA_SHIPPED_FAMILIES(FAMILY) \
  FAMILY(qwen3)                          \
  FAMILY(llama)                          \
  FAMILY(qwen2)                          \
  FAMILY(mistral)                        \
  FAMILY(gemma3)                         \
  FAMILY(qwen3_moe)                      \
  FAMILY(qwen3_custom_moe)               \
  FAMILY(deepseek)                       \
  FAMILY(hybrid)

#define TESSERA_DECLARE_FAMILY(name)  \
  namespace tessera::families::name { \
  ModelFamily family();               \
  std::vector<Preset> presets();      \
  }
TESSERA_SHIPPED_FAMILIES(TESSERA_DECLARE_FAMILY)
#undef TESSERA_DECLARE_FAMILY
