#include "tensor/tape.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "runtime/scoped_value.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tessera/layout/shape_rules.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera::detail {
namespace {

void add_gradient_term(Node& node, const Value& term) {
  if (node.sink) return node.sink->take(converted(term, node.gradient_dtype));
  // Partial sums are added up in the wider of the two types.
  const DType wide = size_of(term.dtype()) > size_of(node.gradient_dtype) ? term.dtype() : node.gradient_dtype;
  const Value placed = converted(moved(converted(term, wide), node.gradient_layout), node.gradient_dtype);
  if (node.gradient) {
    accumulate_into(node.gradient, placed);
  } else {
    node.gradient = placed;
  }
}

/// The nodes that `root` depends on, newest first. That order is the same on every rank.
std::vector<std::shared_ptr<Node>> history_of(const std::shared_ptr<Node>& root, std::uint64_t oldest_allowed) {
  std::vector<std::shared_ptr<Node>> nodes{root};
  std::unordered_set<const Node*> seen{root.get()};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    Node& node = *nodes[i];
    if (node.spent) {
      throw InputError(
          "backward: part of this computation was differentiated before, which freed its records. Add "
          "the losses and call backward once, or compute that part again.");
    }
    if (node.order < oldest_allowed) {
      throw InputError(
          "remat: the function uses a tensor that needs a gradient but is not one of its inputs. Pass it "
          "as an input.");
    }
    node.gradient.reset();
    for (const auto& input : node.inputs) {
      if (input && seen.insert(input.get()).second) nodes.push_back(input);
    }
  }
  std::ranges::sort(nodes, std::greater{}, [](const auto& node) { return node->order; });
  return nodes;
}

GradientMap run_backward(const Value& result, const Value& seed, std::uint64_t oldest_allowed) {
  const std::vector<std::shared_ptr<Node>> nodes = history_of(result.node(), oldest_allowed);
  const NoGradients untracked(result.rank());
  add_gradient_term(*result.node(), seed);
  GradientMap kept;
  for (const auto& node : nodes) {
    const std::optional<Value> gradient = std::exchange(node->gradient, std::nullopt);
    if (gradient && node->kept) kept.emplace(node, *gradient);
    if (!node->rule && !node->sink) continue;
    node->spent = true;
    if (node->sink) std::exchange(node->sink, nullptr)->close();
    const BackwardRule rule = std::exchange(node->rule, nullptr);
    if (gradient) rule(*gradient, Inputs(*node));
    node->inputs.clear();
  }
  return kept;
}

}  // namespace

bool Inputs::wants(std::size_t input) const { return node_.inputs[input] != nullptr; }

DType Inputs::dtype(std::size_t input) const { return node_.inputs[input]->gradient_dtype; }

void Inputs::give(std::size_t input, const Value& term) const {
  if (wants(input)) add_gradient_term(*node_.inputs[input], term);
}

std::optional<Value> Inputs::take(std::size_t input, const Layout& layout, DType dtype) const {
  if (!wants(input)) return std::nullopt;
  Node& node = *node_.inputs[input];
  if (node.gradient_layout != layout || node.gradient_dtype != dtype) return std::nullopt;
  return std::exchange(node.gradient, std::nullopt);
}

// A long chain of records would overflow the stack if each destroyed the one before it.
Node::~Node() {
  rule = nullptr;
  std::vector<std::shared_ptr<Node>> pending = std::move(inputs);
  while (!pending.empty()) {
    const std::shared_ptr<Node> node = std::move(pending.back());
    pending.pop_back();
    if (node.use_count() != 1) continue;
    node->rule = nullptr;
    for (auto& input : node->inputs) pending.push_back(std::move(input));
    node->inputs.clear();
  }
}

std::shared_ptr<Node> make_node(Rank& rank, const Layout& gradient_layout, DType gradient_dtype, BackwardRule rule) {
  auto node = std::make_shared<Node>();
  node->order = rank.tape().length++;
  node->gradient_layout = gradient_layout;
  node->gradient_dtype = gradient_dtype;
  node->rule = std::move(rule);
  return node;
}

std::vector<Value> record_several(std::vector<Value> results, std::span<const Value> inputs, SeveralRule rule) {
  if (std::ranges::none_of(inputs, is_recorded)) return results;
  Rank& rank = inputs[0].rank();
  const auto gradients = std::make_shared<std::vector<std::optional<Value>>>(results.size());
  // The results' own nodes are newer, so they run first. Each leaves its gradient, and marks this one as due.
  const auto joint = make_node(
      rank, results[0].layout().gradient(), results[0].dtype(),
      [gradients, rule = std::move(rule)](const Value&, const Inputs& to) { rule(std::exchange(*gradients, {}), to); });
  for (const Value& input : inputs) joint->inputs.push_back(input.node());
  for (std::size_t i = 0; i < results.size(); ++i) {
    const auto leave = [gradients, i, due = joint.get()](const Value& gradient, const Inputs& /*inputs*/) {
      due->gradient = (*gradients)[i] = gradient;
    };
    const auto node = make_node(rank, results[i].layout().gradient(), results[i].dtype(), leave);
    node->inputs = {joint};
    results[i] = results[i].with_node(node);
  }
  return results;
}

std::function<Value()> record_transfer(const Value& x, const Value& started,
                                       std::function<Value(const Value&)> start_back) {
  const auto arrived = [](const Value& sent) {
    return sent.is_lazy() ? Value(sent.form(), sent.local()) : sent.detached();
  };
  const Value recorded = record(
      started, {&x}, [arrived](const Value& gradient, const Inputs& inputs) { inputs.give(0, arrived(gradient)); });
  if (recorded.node()) recorded.node()->gradient_layout = x.layout().gradient();
  return [recorded, arrived, start_back = std::move(start_back)] {
    return record(arrived(recorded), {&recorded},
                  [start_back](const Value& gradient, const Inputs& inputs) { inputs.give(0, start_back(gradient)); });
  };
}

Value track(const Value& x) {
  auto node = make_node(x.rank(), x.layout().gradient(), x.dtype(), is_recorded(x) ? pass_on : BackwardRule());
  if (node->rule) node->inputs = {x.node()};
  node->kept = true;
  return x.with_node(std::move(node));
}

GradientMap backward(const Value& result, const Value* seed) {
  if (!result.node()) {
    throw InputError(
        "backward: the result depends on no tracked tensor and no trainable parameter, or was computed "
        "under NoGradients");
  }
  const Form form = result.form().in(result.layout().gradient());
  if (seed == nullptr && form.layout.rank() > 0) {
    throw InputError("backward: [" + to_string(result.layout()) + "] is no scalar. Sum it, or pass its gradient too.");
  }
  const Value first = seed != nullptr ? seed->detached() : full(form, result.dtype(), 1);
  require(rules::reshard(first.layout(), form.layout), "backward", {&result.layout(), &first.layout()});
  joined("backward", result, first, form.layout);
  Tape& tape = result.rank().tape();
  try {
    if (tape.gradient_sums) tape.gradient_sums->start_pass();
    GradientMap gradients = run_backward(result, first, 0);
    if (tape.gradient_sums) tape.gradient_sums->finish_pass();
    ++tape.backward_passes;
    return gradients;
  } catch (...) {
    if (tape.gradient_sums) tape.gradient_sums->abandon();
    throw;
  }
}

Value gradient_of(const GradientMap& gradients, const Value& x) {
  if (!x.node() || !x.node()->kept) {
    throw InputError("gradients: none was kept for this [" + to_string(x.layout()) +
                     "]. Compute with the tensor that track(x) returns, and ask with that one.");
  }
  const auto found = gradients.find(x.node());
  return found != gradients.end() ? found->second : full(x.form().in(x.layout().gradient()), x.dtype(), 0);
}

Value remat(std::function<Value(std::span<const Value>)> function, const std::vector<Value>& inputs) {
  Rank& rank = inputs[0].rank();
  if (!rank.tape().recording) return function(inputs);
  const Value result = [&] {
    const NoGradients untracked(rank);
    const ScopedValue counted(rank.tape().will_replay, true);
    return function(inputs);
  }();

  // It is recorded even if no input is, since the function may use parameters.
  const auto replay = [&rank, function = std::move(function), inputs, changes = rank.tape().parameter_changes](
                          const Value& gradient, const Inputs& to) {
    if (changes != rank.tape().parameter_changes) {
      throw InputError(
          "remat: a parameter changed between a forward pass and its backward pass. Call backward before the "
          "optimizer's step.");
    }
    const std::uint64_t start = rank.tape().length;
    std::vector<Value> fresh;
    fresh.reserve(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i)
      fresh.push_back(to.wants(i) ? track(inputs[i].detached()) : inputs[i]);
    rank.tape().recording = true;  // The backward pass that called this rule puts it back if the function throws.
    const ScopedValue replaying(rank.tape().replaying, true);
    const Value again = function(fresh);
    rank.tape().recording = false;
    if (!again.node()) return;
    const GradientMap gradients = run_backward(again, gradient, start);
    for (std::size_t i = 0; i < fresh.size(); ++i) {
      if (const auto found = gradients.find(fresh[i].node()); found != gradients.end()) to.give(i, found->second);
    }
  };
  auto node = make_node(rank, result.layout().gradient(), result.dtype(), replay);
  for (const Value& input : inputs) node->inputs.push_back(input.node());
  return result.with_node(std::move(node));
}

}  // namespace tessera::detail
