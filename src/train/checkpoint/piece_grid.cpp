#include "train/checkpoint/piece_grid.hpp"

#include <algorithm>
#include <set>

namespace tessera::detail {

PieceGrid PieceGrid::refining(std::span<const Box> parts, std::int64_t max_elements) {
  PieceGrid grid;
  grid.cuts.resize(parts.front().extents.size());
  // Trailing dimensions stay whole for as long as they fit.
  std::int64_t room = max_elements;
  for (std::size_t dim = grid.cuts.size(); dim-- > 0;) {
    std::set<std::int64_t> positions{0};
    std::int64_t longest = 1;
    for (const Box& part : parts) {
      for (std::int64_t at = 0; at < part.extents[dim]; at += room) positions.insert(part.origin[dim] + at);
      positions.insert(part.origin[dim] + part.extents[dim]);
      longest = std::max(longest, part.extents[dim]);
    }
    grid.cuts[dim].assign(positions.begin(), positions.end());
    room /= std::min(longest, room);
  }
  return grid;
}

Dims PieceGrid::shape() const {
  Dims extents;
  for (const auto& positions : cuts) extents.push_back(positions.back());
  return extents;
}

std::int64_t PieceGrid::piece_count() const {
  std::int64_t count = 1;
  for (const auto& positions : cuts) count *= std::ssize(positions) - 1;
  return count;
}

Box PieceGrid::box(std::int64_t piece) const {
  Box box = Box::whole(shape());
  for (std::size_t dim = cuts.size(); dim-- > 0;) {
    const std::int64_t intervals = std::ssize(cuts[dim]) - 1;
    box.origin[dim] = cuts[dim][piece % intervals];
    box.extents[dim] = cuts[dim][piece % intervals + 1] - box.origin[dim];
    piece /= intervals;
  }
  return box;
}

std::vector<std::int64_t> PieceGrid::overlapping(const Box& part) const {
  if (element_count(part.extents) == 0) return {};
  std::vector<std::int64_t> pieces{0};
  for (std::size_t dim = 0; dim < cuts.size(); ++dim) {
    const std::vector<std::int64_t>& positions = cuts[dim];
    const auto first = std::ranges::upper_bound(positions, part.origin[dim]) - positions.begin() - 1;
    const auto end = std::ranges::lower_bound(positions, part.origin[dim] + part.extents[dim]) - positions.begin();
    std::vector<std::int64_t> finer;
    for (const std::int64_t piece : pieces) {
      for (auto i = first; i < end; ++i) finer.push_back(piece * (std::ssize(positions) - 1) + i);
    }
    pieces = std::move(finer);
  }
  return pieces;
}

Box relative_to(const Box& outer, Box inner) {
  for (std::size_t dim = 0; dim < inner.origin.size(); ++dim) inner.origin[dim] -= outer.origin[dim];
  return inner;
}

}  // namespace tessera::detail
