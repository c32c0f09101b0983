#pragma once
// All-gathers and broadcasts of host data over all ranks.

#include <span>
#include <string>
#include <vector>

#include "tessera/runtime/rank.hpp"

namespace tessera::detail {

/// Every rank's bytes, by rank.
std::vector<std::string> gather_bytes(Rank& rank, std::string_view own);

/// The text of the first rank whose text is not empty, or else nothing. Only that one travels.
std::string first_text(Rank& rank, std::string_view own);

/// The first rank's numbers.
std::vector<std::uint64_t> broadcast_numbers(Rank& rank, std::span<const std::uint64_t> own);

/// Every rank's numbers, by rank.
std::vector<std::vector<std::uint64_t>> gather_numbers(Rank& rank, std::span<const std::uint64_t> own);

}  // namespace tessera::detail
