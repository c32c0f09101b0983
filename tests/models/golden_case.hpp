#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "support/reference_files.hpp"
#include "tessera/tessera.hpp"

namespace tessera::test {

/// One of the tiny checkpoints, with what transformers computes from it.
struct GoldenCase {
  explicit GoldenCase(const std::string& name)
      : folder("data/models/" + name),
        config(ModelConfig::read(folder)),
        data(TokenData::open(folder / "tokens.npy", {.vocabulary = ModelRegistry().describe(config).vocab_size})),
        tensors(folder / "expected.safetensors"),
        results(Json::read(folder / "expected.json")) {}

  std::filesystem::path folder;
  ModelConfig config;
  TokenData data;
  SafetensorsFile tensors;
  Json results;
};

inline const std::vector<std::string> dense_cases{"llama", "qwen3", "llama_biased", "qwen2", "mistral", "gemma3"};

inline const std::vector<std::string> sparse_cases{"qwen3_moe",        "qwen3_moe_mixed",     "qwen3_custom_moe",
                                                   "deepseek_v2",      "deepseek_v2_grouped", "deepseek_v3",
                                                   "deepseek_v3_plain"};

inline const std::vector<std::string> hybrid_cases{"qwen3_next", "qwen3_5_moe", "qwen3_5"};

inline TokenBatch random_batch(std::int64_t rows, std::int64_t length) {
  return TokenData::synthetic({.vocabulary = 256, .length = length}).batch(0, rows);
}

}  // namespace tessera::test
