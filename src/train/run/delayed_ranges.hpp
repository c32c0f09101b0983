#pragma once
// What an export keeps of delayed scaling: each product's present ranges, without their history.

#include <map>
#include <string>
#include <vector>

#include "tessera/train/checkpoint.hpp"

namespace tessera::detail {

/// By a weight's path: one range for each operand of its product.
using DelayedRanges = std::map<std::string, std::vector<float>>;

/// The delayed ranges of the weights that have a history.
DelayedRanges delayed_ranges_of(const ParameterList& model);
/// The ranges stored in a checkpoint's `group`. Every rank must call it.
DelayedRanges delayed_ranges_in(const Checkpoint& checkpoint, const std::string& group, const ParameterList& model);

/// Starts the histories from these ranges, and returns whether each had some.
bool restore_delayed_ranges(const ParameterList& model, const DelayedRanges& ranges);

}  // namespace tessera::detail
