#pragma once
// Brings each matrix of a sharded stack whole to one rank, its owner, and back again.

#include "tensor/movement.hpp"

namespace tessera::detail {

/// Who owns the matrices of one tensor `stack rows columns`. The ranks that hold parts or copies of the same matrices
/// form a group. Consecutive members of that get equal runs of them.
class MatrixOwners {
 public:
  /// The first owner is the member at `turn`, counted round the group.
  MatrixOwners(const Form& stack, std::int64_t turn);

  /// How many members own something. Like `group_size`, it is the same on every rank.
  std::int64_t count() const { return count_; }
  std::int64_t group_size() const { return form_.rank->mesh().size_of(group_); }
  const Form& form() const { return form_; }

  /// From this rank's shard to the matrices that it owns, which may be none.
  Arrival collect(const Array& own) const;
  /// The way back.
  Arrival hand_back(const Array& owned) const;

 private:
  Box shard(int rank) const { return shard_of(form_.rank->mesh(), rank, form_.layout, form_.shape); }
  Box owned_by(int rank) const;

  Form form_;
  Axes group_;
  std::int64_t first_, run_, count_;
};

}  // namespace tessera::detail
