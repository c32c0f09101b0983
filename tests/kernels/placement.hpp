#pragma once
// Shapes and strides for the kernels that take any.

#include <numeric>
#include <vector>

#include "kernels/trial.hpp"

namespace tessera::test {

/// Scalars, empty shapes, many small dimensions, and enough elements for several tiles and threads.
inline Dims shape_for(const Trial& trial) {
  const std::vector<Dims> shapes{{},        {0},       {3, 0, 2},   {1, 1},          {37},      {5, 7},
                                 {2, 3, 4}, {67, 131}, {3, 45, 33}, {2, 3, 1, 5, 4}, {2, 4099}, {9, 70, 3, 41}};
  return shapes[trial.index % shapes.size()];
}

/// A place for a view of `shape` in a larger array, perhaps with its dimensions reordered, spread out or repeated.
struct Placement {
  Placement(Dice& dice, const Dims& extents, bool may_repeat) : shape(extents), strides(extents) {
    std::vector<std::size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (dice.flip()) {
      for (std::int64_t i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[dice.between(0, i)]);
    }
    const bool has_gaps = dice.flip(), repeats = may_repeat && dice.flip();
    span = has_gaps ? dice.one_of({1, 1, 2}) : 1;
    for (const std::size_t dim : order) {
      strides[dim] = repeats && dice.flip() ? 0 : span;
      if (strides[dim] != 0) span *= shape[dim] + (has_gaps ? dice.between(0, 1) : 0);
    }
    offset = dice.between(0, 3);
    span += offset;
  }

  View in(const Array& array) const {
    View view = array.view();
    view.offset += offset;
    view.shape = shape;
    view.strides = strides;
    return view;
  }

  Dims shape, strides;
  std::int64_t offset = 0, span = 0;
};

}  // namespace tessera::test
