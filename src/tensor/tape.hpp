#pragma once
// How an operation records its backward rule.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// Where a backward rule leaves the gradients of its operation's inputs.
class Inputs {
 public:
  explicit Inputs(const Node& node) : node_(node) {}

  bool wants(std::size_t input) const;
  /// The element type that the input's gradient is kept in.
  DType dtype(std::size_t input) const;
  /// Adds a term to the gradient, if it is wanted. It may be in whatever layout the rule produced locally: the tape
  /// reshards it.
  void give(std::size_t input, const Value& term) const;
  /// Takes away the gradient so far, if there is one with this layout and type. The rule must add it to its own term.
  std::optional<Value> take(std::size_t input, const Layout& layout, DType dtype) const;

 private:
  const Node& node_;
};

/// Gets the result's gradient, in the result's layout with the marks exchanged. Every rank runs every rule.
using BackwardRule = std::function<void(const Value& gradient, const Inputs& inputs)>;

/// Takes a leaf's gradient term by term, in whatever layout, so that their sums over the ranks need not be waited for.
class GradientSink {
 public:
  virtual ~GradientSink() = default;
  virtual void take(const Value& term) = 0;
  /// No more terms will come.
  virtual void close() = 0;
};

/// What the sinks of a rank have started, and a backward pass must see to the end.
class PendingGradients {
 public:
  virtual ~PendingGradients() = default;
  virtual void start_pass() = 0;
  /// Waits for all of it.
  virtual void finish_pass() = 0;
  /// Forgets it instead, after a failure.
  virtual void abandon() = 0;
};

struct Node {
  std::uint64_t order = 0;
  Layout gradient_layout;
  DType gradient_dtype = DType::float32;
  std::vector<std::shared_ptr<Node>> inputs;  ///< Null where no gradient is wanted.
  BackwardRule rule;                          ///< Empty for a tracked tensor that came from nothing tracked.
  std::unique_ptr<GradientSink> sink;         ///< If set, it gets the terms, and there is no rule.
  std::optional<Value> gradient;              ///< During a backward pass.
  bool kept = false;                          ///< The gradient is one of the results of `backward`.
  bool spent = false;

  ~Node();
};

/// The next node on a rank's tape.
std::shared_ptr<Node> make_node(Rank& rank, const Layout& gradient_layout, DType gradient_dtype, BackwardRule rule);

/// Whether an operation on this value is recorded.
inline bool is_recorded(const Value& x) { return x.node() && x.rank().tape().recording; }

/// `result`, with `rule` on the tape if an input is recorded. A rule should capture a `Form`, not a `Value`, where it
/// needs no elements, since what it captures lives until the backward pass.
template <class Rule>
Value record(const Value& result, std::initializer_list<const Value*> inputs, Rule&& rule) {
  bool needed = false;
  for (const Value* input : inputs) needed = needed || is_recorded(*input);
  if (!needed) return result.detached();
  auto node = make_node(result.rank(), result.layout().gradient(), result.dtype(), std::forward<Rule>(rule));
  for (const Value* input : inputs) node->inputs.push_back(input->node());
  return result.with_node(std::move(node));
}

/// Gets the gradient of each result that has one.
using SeveralRule = std::function<void(std::span<const std::optional<Value>> gradients, const Inputs& inputs)>;

/// `record` for an operation with several results. `rule` runs once, when all their gradients are known.
std::vector<Value> record_several(std::vector<Value> results, std::span<const Value> inputs, SeveralRule rule);

/// Records a transfer of `x` as two nodes, its start and its wait, each the other's backward rule. `started` is a lazy
/// value that waits for it, and `start_back` gives the same for the gradient's way back. Returns what waits.
std::function<Value()> record_transfer(const Value& x, const Value& started,
                                       std::function<Value(const Value&)> start_back);

/// The rule of an operation that changes no value.
inline void pass_on(const Value& gradient, const Inputs& inputs) { inputs.give(0, gradient); }

}  // namespace tessera::detail
