#pragma once
// Collectives among ranks that can all reach each other's arrays.

#include <span>
#include <string>
#include <vector>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail {

/// Part number `index` of an array that is cut into `counts`.
Array part(const Array& array, const std::vector<std::int64_t>& counts, std::size_t index);

/// All of those parts.
std::vector<Array> parts_of(const Array& array, const std::vector<std::int64_t>& counts);

/// Part number `index` of `parts` whose sizes differ by one at most.
Array even_part(const Array& array, std::size_t parts, std::size_t index);

/// How the members' sides of one exchange disagree, or "" if they match. `sides[i]` is from member i of the group.
std::string find_disagreement(std::span<const Exchange> sides);

/// Does one share of a collective's work, which has a share per member. Shares write to different memory, so any thread
/// may do any share.
void do_share(std::span<const Exchange> sides, std::size_t share, Device& device);

/// `out` = the terms combined in order, in float32 if they are narrower.
void combine(Reduction reduction, std::span<const View> terms, const View& out, Device& device);

}  // namespace tessera::detail
