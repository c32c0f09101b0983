#include "results.hpp"

#include "console.hpp"

namespace tessera::cli {

std::string line_of(const Json& result) { return result.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n'; }

Json bytes_by_axis(const std::vector<Traffic>& traffic) {
  Json by_axis;
  for (const Name& axis : Axes{Mesh::stage_axis} | Mesh::standard_axes) {
    std::int64_t bytes = 0;
    for (const Traffic& entry : traffic) bytes += entry.axes.contains(axis) ? entry.bytes : 0;
    by_axis[to_string(axis)] = bytes;
  }
  return by_axis;
}

void add_counts(Json& result, const DataCounts& counts) {
  if (counts.examples == 0) return;
  result["examples"] = counts.examples;
  result["left_out"] = counts.too_long.count + counts.without_reply.count;
}

void add_ranks(Json& result, Rank& rank) {
  result["ranks"] = rank.mesh().size();
  result["collective_bytes"] = bytes_by_axis(rank.communicator().traffic());
}

void report(Rank& rank, bool json, Json result, const std::string& summary) {
  if (!rank.is_first()) return;
  if (!json) return print(summary);
  add_ranks(result, rank);
  print(line_of(result));
}

}  // namespace tessera::cli
