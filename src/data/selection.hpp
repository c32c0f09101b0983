#pragma once
// Parts of a source of ids, without a copy: the examples that fit a row, and a held-out share.

#include "data/rows.hpp"

namespace tessera::detail {

struct FittingIds {
  std::shared_ptr<const IdSource> ids;
  std::int64_t left_out = 0;
};

/// `ids` without the SFT examples that have more than `size` ids.
FittingIds without_long_examples(const std::shared_ptr<const IdSource>& ids, std::int64_t size);

struct SplitIds {
  std::shared_ptr<const IdSource> kept, held_out;
};

/// Holds out whole documents or stored rows from all over the source, or else the end of its text. Nothing if it is too
/// small. Saved runs depend on this exact choice.
std::optional<SplitIds> hold_out(const std::shared_ptr<const IdSource>& ids, const IdSurvey& survey, double share);

}  // namespace tessera::detail
