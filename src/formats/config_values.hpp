#pragma once
// Helpers and limits for the readers of configs.

#include <fmt/format.h>

#include <algorithm>

#include "tessera/io/model_config.hpp"

namespace tessera::detail {

inline std::int64_t read_size(const ModelConfig& config, std::string_view key, std::int64_t fallback,
                              std::int64_t most) {
  return config.get_in_range<std::int64_t>(key, fallback, 1, most);
}

/// Whether a top-level key is there with a null, which for a few keys means something else than their absence.
inline bool is_null(const ModelConfig& config, std::string_view key) {
  const std::vector<std::string> keys = config.keys();
  return !config.contains(key) && std::ranges::find(keys, key) != keys.end();
}

/// Which of a setting's two keys is in use. Ignoring one of two that differ would hide an edit or an override.
template <class T>
std::string spelling_in_use(const ModelConfig& config, const std::string& key, const std::string& other) {
  if (!config.contains(other)) return key;
  const T value = config.get<T>(other);
  if (config.get<T>(key, value) != value) config.refuse(key, fmt::format("'{}' is {}; keep one", other, value));
  return other;
}

// Far beyond any real model, and small enough that no one tensor's count of bytes overflows.
inline constexpr std::int64_t max_vocabulary = 1 << 24;
inline constexpr std::int64_t max_width = 1 << 20;
inline constexpr std::int64_t max_count = 1 << 12;
inline constexpr std::int64_t max_context = 1 << 30;
// The limits over all layers together.
inline constexpr std::int64_t max_experts_in_all = 1 << 17;
inline constexpr std::int64_t max_weights_of_a_kind = std::int64_t{1} << 44;

}  // namespace tessera::detail
