#pragma once

#include <functional>

#include "tessera/runtime/owned_rank.hpp"

namespace tessera::detail {

/// Runs `program` as that rank, and then leaves with whatever it threw.
void run_and_leave(Membership& membership, const std::function<void(Rank&)>& program);

}  // namespace tessera::detail
