#pragma once

#include <optional>
#include <string_view>

namespace tessera::detail {

/// If a file's first bytes show a format that no reader here takes: what it is, and what to do about it.
std::optional<std::string_view> foreign_format(std::string_view start);

}  // namespace tessera::detail
