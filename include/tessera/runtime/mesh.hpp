#pragma once
// The device mesh: the axes of pipeline, data, FSDP, context, expert and tensor parallelism, and their process groups.

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/layout/name.hpp"

namespace tessera {

/// Ranks arranged along named axes.
///
/// Every mesh has the standard axes, major to minor `data`, `fsdp`, `context`, `expert` and `tensor`, with size 1
/// unless given. So it is with `stage`, which places layers and splits no tensor. It and axes with other names are more
/// major than the standard ones, in the order given.
class Mesh {
 public:
  /// One named dimension of a mesh.
  struct Axis {
    Name name;     ///< What layouts write after `@`.
    int size = 1;  ///< The number of ranks along it.

    friend bool operator==(const Axis&, const Axis&) = default;
  };

  /// Major to minor: ranks with neighbouring numbers differ along `tensor`.
  static constexpr Axes standard_axes{"data", "fsdp", "context", "expert", "tensor"};
  /// The axis of pipeline stages. No layout may name it.
  static constexpr Name stage_axis{"stage"};

  /// A mesh of one rank.
  Mesh() = default;
  /// A mesh from a list such as `{{"data", 2}, {"tensor", 4}}`.
  Mesh(std::initializer_list<Axis> axes) : Mesh(std::vector<Axis>(axes)) {}
  /// Throws `InputError` for a size below 1, a name that comes twice, or over 2^20 ranks.
  explicit Mesh(const std::vector<Axis>& axes);
  /// Reads "data=2,tensor=4". Only standard axes and `stage` are accepted, so that a typing error is caught.
  static Mesh parse(std::string_view text);

  /// The number of ranks.
  int size() const { return size_; }
  /// True for the standard axes and `stage`, and for those that were given.
  bool has(const Name& axis) const;
  /// The number of ranks along `axis`. Throws `InputError` if the mesh lacks it.
  int size(const Name& axis) const;
  /// The product of the axes' sizes.
  int size_of(const Axes& axes) const;
  /// The axes larger than 1, major first.
  const Axes& active_axes() const { return active_; }
  /// The same without `stage`: the axes over which a tensor lies.
  Axes axes_within_stage() const { return active_ - Axes{stage_axis}; }
  /// The number of pipeline stages.
  int stages() const { return stages_; }
  /// This mesh with another size for one axis.
  Mesh with_size(const Name& axis, int size) const;

  /// Where `rank` is along `axis`.
  int coordinate(int rank, const Name& axis) const;
  /// Where `rank` is in its group along `axes`, of which the first is major.
  int index_in_group(int rank, const Axes& axes) const;
  /// The ranks that differ from `rank` only along `axes`, in the order of `index_in_group`.
  std::vector<int> group(int rank, const Axes& axes) const;

  /// The same axes and sizes. A standard axis of size 1 is as if it had not been given.
  friend bool operator==(const Mesh&, const Mesh&) = default;

 private:
  int stride(const Name& axis) const;

  std::vector<Axis> axes_;  // Major first, without standard axes of size 1.
  Axes active_;
  int size_ = 1, stages_ = 1;
};

/// Formats a mesh as in "data=2,tensor=4", or "data=1" for one rank.
std::string to_string(const Mesh& mesh);

}  // namespace tessera
