#pragma once
// Parts of a source of ids, without a copy: the examples that fit a row, and a held-out share.

#include "data/rows.hpp"

namespace tessera::detail {

/// `whole` without the SFT examples that have more than `size` ids.
SurveyedIds without_long_examples(const SurveyedIds& whole, std::int64_t size, const DataOptions& options,
                                  const std::string& origin);

struct SplitIds {
  SurveyedIds kept, held_out;
};

/// Holds out whole documents or stored rows from all over the source, or else the end of its text. Nothing if it is too
/// small. Saved runs depend on this exact choice.
std::optional<SplitIds> hold_out(const SurveyedIds& whole, double share, const DataOptions& options,
                                 const std::string& origin);

}  // namespace tessera::detail
