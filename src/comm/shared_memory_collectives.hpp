#pragma once
// Collectives among ranks that can all reach each other's arrays.

#include <span>
#include <string>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail {

/// How the members' sides of one exchange disagree, or nothing if they fit. `sides[i]` is from member i of the group.
std::string find_disagreement(std::span<const Exchange> sides);

/// Does share number `share` of the work, of one per member. Shares write to different memory, and any thread may do
/// any.
void do_share(std::span<const Exchange> sides, std::size_t share, Device& device);

/// `out` = the terms combined in order, in float32 if they are narrower.
void combine(Reduction reduction, std::span<const View> terms, const View& out, Device& device);

}  // namespace tessera::detail
