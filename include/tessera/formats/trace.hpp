#pragma once

#include <filesystem>

#include "tessera/runtime/rank.hpp"

namespace tessera {

/// Writes every rank's timeline as one file in the Trace Event format, which Perfetto opens. Every rank must call it.
void write_trace(Rank& rank, const Timeline& timeline, const std::filesystem::path& path);

}  // namespace tessera
