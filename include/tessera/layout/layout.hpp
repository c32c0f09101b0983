#pragma once

#include <cstddef>
#include <cstdint>

#include "tessera/layout/name.hpp"

namespace tessera {

/// What a mesh axis does to a tensor.
enum class Role : std::uint8_t {
  replicated,  ///< Every rank along the axis holds the same values.
  splits,      ///< Each holds a part of one dimension.
  unreduced,   ///< Each holds a term of a pending sum.
  reduced,     ///< Replicated, but with an unreduced gradient.
};

/// How a tensor lies on a mesh: its named dimensions, the axes that split each, and its two marks.
class Layout {
 public:
  /// An unmarked scalar.
  constexpr Layout() = default;
  /// Replicated, with these dimensions.
  constexpr explicit Layout(const Names& names) : names_(names) {}

  /// The number of dimensions, which is 0 for a scalar.
  constexpr std::size_t rank() const { return names_.size(); }
  /// The dimensions' names, in order.
  constexpr const Names& names() const { return names_; }
  /// Whether a dimension has this name.
  constexpr bool has(const Name& dim) const { return names_.contains(dim); }

  /// The axes that split a dimension; none if there is no such dimension.
  constexpr Axes axes_of(const Name& dim) const { return axes_at(names_.find(dim)); }
  /// The axes that split dimension number `index`.
  constexpr Axes axes_at(std::size_t index) const { return collect(index, index); }
  /// The axes that split any of `dims`.
  constexpr Axes axes_of_all(const Names& dims) const {
    Axes all;
    for (const Name& dim : dims) all = all | axes_of(dim);
    return all;
  }
  /// The axes that split some dimension.
  constexpr Axes splitting() const { return collect(0, max_dimensions); }
  /// The axes of a pending sum, in alphabetical order.
  constexpr Axes unreduced() const { return collect(unreduced_place, unreduced_place); }
  /// The axes that are marked `reduced`, in alphabetical order.
  constexpr Axes reduced() const { return collect(reduced_place, reduced_place); }
  /// Every axis that the layout names.
  constexpr Axes axes() const { return collect(0, reduced_place); }

  /// What `axis` does here: `replicated` if the layout does not name it.
  constexpr Role role(const Name& axis) const {
    for (const Use& use : uses_) {
      if (use.axis != axis) continue;
      return use.place == unreduced_place ? Role::unreduced : use.place == reduced_place ? Role::reduced : Role::splits;
    }
    return Role::replicated;
  }

  /// The first dimension that `axis` splits, or an empty name.
  constexpr Name dim_split_by(const Name& axis) const {
    for (const Use& use : uses_) {
      if (use.axis == axis && use.place < rank()) return names_[use.place];
    }
    return {};
  }

  /// A copy with one more dimension, at the end.
  constexpr Layout with_dim(const Name& dim, const Axes& split_by = {}) const {
    Layout out = *this;
    out.names_.push_back(dim);
    out.assign(rank(), split_by);
    return out;
  }
  /// A copy in which `dim`, which it must have, is split by other axes.
  constexpr Layout with_axes(const Name& dim, const Axes& split_by) const { return with(names_.find(dim), split_by); }
  ///@{
  /// A copy whose mark has exactly the axes `marked`.
  constexpr Layout with_unreduced(const Axes& marked) const { return with(unreduced_place, marked); }
  constexpr Layout with_reduced(const Axes& marked) const { return with(reduced_place, marked); }
  ///@}
  /// A copy with both marks replaced by those of `other`.
  constexpr Layout with_marks_of(const Layout& other) const {
    return with_unreduced(other.unreduced()).with_reduced(other.reduced());
  }
  /// The same dimensions, split alike, with neither mark.
  constexpr Layout unmarked() const { return with_marks_of({}); }
  /// A copy with the dimensions renamed by position. `names` has one for each.
  constexpr Layout with_names(const Names& names) const {
    Layout out = *this;
    out.names_ = names;
    return out;
  }

  /// The dimensions `dims`, in that order and split as they are here, without marks.
  constexpr Layout select(const Names& dims) const {
    Layout out(dims);
    for (std::size_t i = 0; i < dims.size(); ++i) out.assign(i, axes_of(dims[i]));
    return out;
  }

  /// A copy that is replicated over the axes `dropped`.
  constexpr Layout without_axes(const Axes& dropped) const {
    Layout out(names_);
    for (const Use& use : uses_) {
      if (!dropped.contains(use.axis)) out.uses_.push_back(use);
    }
    return out;
  }

  /// The layout of this tensor's gradient: the same, with the two marks exchanged.
  constexpr Layout gradient() const { return with_unreduced(reduced()).with_reduced(unreduced()); }

  /// An axis that is named twice, and the dimension or mark of each use.
  struct Clash {
    ///@{
    /// The axis, and where it is used first and second.
    Name axis, first, second;
    ///@}
  };
  /// The first axis that is named twice. In a valid layout there is none, and the clash's names are empty.
  constexpr Clash clash() const {
    for (std::size_t later = 1; later < uses_.size(); ++later) {
      for (std::size_t i = 0; i < later; ++i) {
        if (uses_[i].axis == uses_[later].axis) return {uses_[i].axis, label(uses_[i]), label(uses_[later])};
      }
    }
    return {};
  }

  /// The same dimensions in the same order, split and marked alike.
  friend constexpr bool operator==(const Layout& a, const Layout& b) {
    return a.names_ == b.names_ && a.uses_ == b.uses_;
  }

 private:
  static constexpr std::size_t unreduced_place = max_dimensions + 1;
  static constexpr std::size_t reduced_place = max_dimensions + 2;

  struct Use {
    Name axis;
    std::size_t place = 0;  // A dimension's number, or one of the two above.

    constexpr bool operator==(const Use& other) const { return axis == other.axis && place == other.place; }
  };

  constexpr Name label(const Use& use) const {
    return use.place < rank() ? names_[use.place] : Name(use.place == reduced_place ? "reduced" : "unreduced");
  }

  constexpr Axes collect(std::size_t first_place, std::size_t last_place) const {
    Axes found;
    for (const Use& use : uses_) {
      if (first_place <= use.place && use.place <= last_place) found.push_back(use.axis);
    }
    return found;
  }

  constexpr Layout with(std::size_t place, const Axes& replacement) const {
    Layout out = *this;
    out.assign(place, replacement);
    return out;
  }

  /// Keeps the uses ordered by place, and a mark's axes by name, so that equal layouts compare equal.
  constexpr void assign(std::size_t place, const Axes& replacement) {
    for (std::size_t i = uses_.size(); i-- > 0;) {
      if (uses_[i].place == place) uses_.erase(i);
    }
    const bool is_mark = place >= unreduced_place;
    for (const Name& axis : replacement) {
      std::size_t at = uses_.size();
      while (at > 0 &&
             (uses_[at - 1].place > place || (is_mark && uses_[at - 1].place == place && axis < uses_[at - 1].axis))) {
        --at;
      }
      uses_.insert(at, {axis, place});
    }
  }

  Names names_;
  FixedList<Use, 2 * Axes::capacity> uses_;  // Room for two operands' axes, until a rule has looked for clashes.
};

}  // namespace tessera
