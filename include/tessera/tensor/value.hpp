#pragma once
// The untyped tensor beneath `ShardedTensor`. Operations on it are compiled once.

#include <functional>
#include <memory>
#include <optional>

#include "tessera/runtime/rank.hpp"
#include "tessera/tensor/layout_error.hpp"
#include "tessera/tensor/shape.hpp"

namespace tessera::detail {

struct Deferred;
struct Node;

/// Vouches that untyped contents have the layout and the element type that a handle's type claims.
struct Trusted {
  explicit Trusted() = default;  // Explicit, so that `{}` does not convert to it.
};
inline constexpr Trusted trusted{};

/// A tensor's metadata: its rank, layout and shape, without elements.
struct Form {
  Rank* rank = nullptr;
  Layout layout{};
  Shape shape{};

  Device& device() const { return rank->device(); }
  const Extent& extent(const Name& dim) const;
  /// Where this rank's shard lies in the whole tensor.
  Box box() const { return shard_of(rank->mesh(), rank->index(), layout, shape); }
  /// This form in layout `other`, which has some or all of its dimensions, in any order.
  Form in(const Layout& other) const;
  /// An uninitialised array for this rank's shard.
  Array empty(DType dtype) const { return device().empty(dtype, box().extents); }
};

/// An immutable handle to a form, this rank's elements, and the autograd node that made them.
class Value {
 public:
  Value(const Form& form, const Array& local);
  /// A value that holds no elements, and calls `fetch` each time they are wanted. That is how FSDP gathers a weight for
  /// a GEMM, releases it, and gathers it again for the backward pass.
  static Value lazy(const Form& form, DType dtype, std::function<Array()> fetch);
  /// A value that is computed when its elements are first wanted, so that the kernel which reads it can make it too.
  static Value deferred(const Form& form, DType dtype, std::shared_ptr<Deferred> work);

  const Form& form() const { return state_->form; }
  Rank& rank() const { return *form().rank; }
  Device& device() const { return form().device(); }
  const Layout& layout() const { return form().layout; }
  const Shape& shape() const { return form().shape; }
  DType dtype() const { return state_->dtype; }

  /// Tells this value from all others, without keeping it alive.
  std::weak_ptr<const void> identity() const { return state_; }

  bool is_lazy() const { return static_cast<bool>(state_->fetch); }
  /// This rank's elements. If the value is lazy, every rank must call this together.
  Array local() const;
  /// Null unless it was made by `deferred`.
  const std::shared_ptr<Deferred>& deferred_work() const { return state_->deferred; }

  /// The autograd node. Null unless a gradient is wanted for this value or for one that it came from.
  const std::shared_ptr<Node>& node() const { return node_; }
  Value with_node(std::shared_ptr<Node> node) const;
  Value detached() const { return with_node(nullptr); }

 private:
  struct State {
    State(const Form& own_form, DType own_dtype, Array elements, std::function<Array()> fetch_elements)
        : form(own_form), dtype(own_dtype), local(std::move(elements)), fetch(std::move(fetch_elements)) {}

    Form form;
    DType dtype;
    Array local;
    std::shared_ptr<Deferred> deferred;
    std::function<Array()> fetch;
  };
  explicit Value(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
  std::shared_ptr<Node> node_;
};

}  // namespace tessera::detail
