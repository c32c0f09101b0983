#pragma once
// The kernels of MoE routing, dispatch and combine.

#include <cstdint>
#include <optional>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// Group-limited top-k: each row's best columns by `scores + bias`, best first, from its best groups of consecutive
/// columns. A tie goes to the lower index and a NaN loses, so the choices are always distinct and in range.
struct TopK {
  View scores;               ///< float32 [rows, columns]
  std::optional<View> bias;  ///< float32 [columns]
  View choices;              ///< int32 [rows, k]
  View counts;               ///< int32 [columns]: how often each column was chosen.
  std::int64_t groups = 1;
  std::int64_t kept_groups = 1;
  std::int64_t scored_per_group = 1;  ///< A group's score is the sum of its 1 or 2 best.
};

/// Gather: `taken[i, j] = whole[i, index[i, j]]`. With `put`, scatter-add: zeroes `whole` and adds `taken` there.
struct TakeAlong {
  View whole;  ///< [rows, columns]
  View index;  ///< int32 [rows, k]; one outside the columns is an `InputError`.
  View taken;  ///< [rows, k]
  bool put = false;
};

/// A stable sort of the keys in `[first_key, first_key + counts.size())`. A key outside `[0, key_limit)` is an
/// `InputError`.
struct SortKeys {
  View keys;    ///< int32 [n]
  View order;   ///< int32 [n]: where each sorted key came from; -1 after the last.
  View places;  ///< int32 [n]: where each key went, or -1 if it is not in the range.
  View counts;  ///< int32, one per key of the range.
  std::int64_t first_key = 0;
  std::int64_t key_limit = 0;
};

/// For each choice, the group of `group_size` consecutive experts that has it, or `groups` if an earlier choice of its
/// row is in that group too. A choice outside the groups counts as in the nearest.
struct DistinctGroups {
  View choices;  ///< int32 [rows, k]
  View out;      ///< int32 [rows, k]
  std::int64_t group_size = 1;
  std::int64_t groups = 1;
};

/// For rows that arrive in runs of `counts[sender, expert]`, where each lies once they are sorted by expert, stably.
struct PlaceRuns {
  View counts;  ///< int32 [senders, experts], none negative.
  View places;  ///< int32 [the sum of the counts]
};

/// `out[places[r]] = from[index[r] / divisor]`, times `weights[index[r]]` if there are weights. Without them `from` and
/// `out` have one type, which may be any. An absent `index` or `places` stands for r itself, and an index of -1 gives
/// zeros.
struct GatherRows {
  View from;                    ///< [rows, width]
  std::optional<View> index;    ///< int32 [count]
  std::optional<View> weights;  ///< float32 [rows * divisor]
  View out;                     ///< [count, width]. With `places`, any number of rows; those not named are unchanged.
  std::int64_t divisor = 1;
  std::optional<View> places{};  ///< int32 [count], all different.

  /// How many rows it writes.
  std::int64_t count() const { return places ? places->size() : out.shape[0]; }
};

/// `out[t]` is the sum over j, in order, of `from[places[t, j]]` times `weights[t, j]` if there are weights. A place
/// of -1 adds nothing.
struct SumRows {
  View from;                    ///< [rows, width]
  View places;                  ///< int32 [tokens, k]
  std::optional<View> weights;  ///< float32 [tokens, k]
  View out;                     ///< [tokens, width]
};

/// `out[t, j]` is the dot product of `tokens[t]` and `rows[places[t, j]]`, or 0 for a place of -1.
struct RowDots {
  View tokens;  ///< [tokens, width]
  View rows;    ///< [rows, width]
  View places;  ///< int32 [tokens, k]
  View out;     ///< float32 [tokens, k]
};

}  // namespace tessera::detail::kernels
