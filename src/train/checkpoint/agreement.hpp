#pragma once
// Keeping ranks in step around work that can fail on some of them only.

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tessera/runtime/rank.hpp"

namespace tessera::detail {

/// Every rank's bytes, by rank.
std::vector<std::string> gather_bytes(Rank& rank, std::string own);

/// Every rank's numbers, by rank.
std::vector<std::vector<std::uint64_t>> gather_numbers(Rank& rank, std::span<const std::uint64_t> own);

/// Runs `work`, which must not communicate, and waits for all ranks. If it threw on any, all throw the first's error.
void together(Rank& rank, const std::function<void()>& work);

}  // namespace tessera::detail
