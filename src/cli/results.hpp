#pragma once
// What `--json` prints.

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tessera/data/token_data.hpp"
#include "tessera/runtime/rank.hpp"

namespace tessera::cli {

using Json = nlohmann::ordered_json;

/// With its line feed. A number that is not finite becomes null, and bytes that are not UTF-8 become U+FFFD.
std::string line_of(const Json& result);

/// For each standard axis, the bytes of all traffic that involves it.
Json bytes_by_axis(const std::vector<Traffic>& traffic);

/// Adds `examples` and `left_out`, if the data has examples.
void add_counts(Json& result, const DataCounts& counts);

/// Adds `ranks`, and this rank's `collective_bytes`.
void add_ranks(Json& result, Rank& rank);

/// On the first rank, prints `result` with the ranks and their traffic if `json`, or else `summary`.
void report(Rank& rank, bool json, Json result, const std::string& summary);

}  // namespace tessera::cli
