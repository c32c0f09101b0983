#pragma once

#include <filesystem>
#include <string_view>

namespace tessera::detail {

inline constexpr std::string_view trace_start = "{\"traceEvents\":[\n";

/// Throws now what `write_trace` would throw for this path later.
void require_trace_destination(const std::filesystem::path& path);

}  // namespace tessera::detail
