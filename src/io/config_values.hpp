#pragma once
// Config values that must lie in a range. Without a fallback, the key must be there.

#include <fmt/core.h>

#include "tessera/io/model_config.hpp"

namespace tessera::detail {

template <class T>
T read_in_range(const ModelConfig& config, std::string_view key, std::optional<std::type_identity_t<T>> fallback,
                std::type_identity_t<T> least, std::type_identity_t<T> most) {
  const T value = fallback ? config.get<T>(key, *fallback) : config.get<T>(key);
  if (value < least || value > most) config.refuse(key, fmt::format("it must be from {} to {}", least, most));
  return value;
}

inline std::int64_t read_size(const ModelConfig& config, std::string_view key, std::int64_t fallback,
                              std::int64_t most) {
  return read_in_range<std::int64_t>(config, key, fallback, 1, most);
}

/// The limit on any count of positions.
inline constexpr std::int64_t max_context = std::int64_t{1} << 30;

}  // namespace tessera::detail
