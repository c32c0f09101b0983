#pragma once
// Keeping ranks in step around work that can fail on some of them only.

#include <functional>

#include "comm/gather.hpp"
#include "tessera/runtime/rank.hpp"

namespace tessera::detail {

/// Runs `work`, which must not communicate, and waits for all ranks. If it threw on any, all throw the first's error.
void together(Rank& rank, const std::function<void()>& work);

}  // namespace tessera::detail
