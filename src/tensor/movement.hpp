#pragma once
// Carries out reshard plans. Nothing here is recorded.

#include <functional>
#include <optional>
#include <vector>

#include "tessera/layout/reshard_plan.hpp"
#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// Gives a result once its transfer is done. Every rank calls it together.
using Arrival = std::function<Array()>;

/// A move up to its first collective.
struct PreparedMove {
  Form form;
  Array local;
  std::vector<ReshardStep> steps;  ///< Those that are left. The first communicates.

  /// Runs the local steps that come first.
  PreparedMove(const Value& x, const Layout& to);

  /// Starts the collective. The steps after it run when the result is asked for.
  Arrival start() const;
  /// Takes the result of the collective, which the caller has run, and goes on up to the next.
  void advance(Array result);
  /// If the collective gathers or scatters equal parts: the larger array's extents as [before, members, part].
  std::optional<Dims> parts() const;

 private:
  void run_local_steps();
};

/// Starts moving `x` to the layout `to`, which has the same dimensions.
Arrival start_move(const Value& x, const Layout& to);

/// `x` in the layout `to`. A lazy value stays lazy, and is moved each time that it is fetched.
Value moved(const Value& x, const Layout& to);

/// `layout` without the axes of size 1, which change nothing.
Layout effective(const Layout& layout, const Mesh& mesh);

/// Whether the two layouts put the same bytes on every rank.
bool same_bytes(const Layout& a, const Layout& b, const Mesh& mesh);

/// The part of a tensor that belongs to a rank.
using BoxOfRank = std::function<Box(int rank)>;

/// One all-to-all over `group`, in which each rank sends every other what that wants of what it holds. Terms that
/// several ranks hold for the same place are added, and places that none holds are zero.
Arrival start_exchange(Rank& rank, const Array& local, const Axes& group, const BoxOfRank& held,
                       const BoxOfRank& wanted);

/// The largest of the ranks' values where `x` is marked as a pending sum over `axes`.
Value finish_maximum(const Value& x, const Axes& axes);

}  // namespace tessera::detail
