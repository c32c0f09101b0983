#include "train/matrix_owners.hpp"

#include <algorithm>

#include "runtime/rounding.hpp"

namespace tessera::detail {

MatrixOwners::MatrixOwners(const Form& stack, std::int64_t turn)
    : form_(stack),
      group_(stack.rank->mesh().axes_within_stage() - stack.layout.axes_at(0)),
      first_(turn % group_size()),
      run_(ceil_div(shard(0).extents[0], group_size())),  // The first rank has the largest shard.
      count_(ceil_div(shard(0).extents[0], run_)) {}

Box MatrixOwners::owned_by(int rank) const {
  const Box own = shard(rank);
  const std::int64_t place = (form_.rank->mesh().index_in_group(rank, group_) + group_size() - first_) % group_size();
  const std::int64_t before = std::min(place * run_, own.extents[0]);
  return {{own.origin[0] + before, 0, 0},
          {std::min(run_, own.extents[0] - before), form_.shape[1].size, form_.shape[2].size}};
}

Arrival MatrixOwners::collect(const Array& own) const {
  const Axes parts = group_ - (group_ - form_.layout.axes());  // Ranks along the other axes hold copies.
  return start_exchange(
      *form_.rank, own, parts, [this](int member) { return shard(member); },
      [this](int member) { return owned_by(member); });
}

Arrival MatrixOwners::hand_back(const Array& owned) const {
  return start_exchange(
      *form_.rank, owned, group_, [this](int member) { return owned_by(member); },
      [this](int member) { return shard(member); });
}

}  // namespace tessera::detail
