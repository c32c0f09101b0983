// Jinja decides when it compiles a block which names are the block's own. A name that a block sets before it reads it
// is undefined until then, also within the loops and macros that come first, and even if the template was given a
// value.

#include <set>

#include "text/jinja/syntax.hpp"

namespace tessera::detail::jinja {
namespace {

class Block {
 public:
  explicit Block(const Block* outer) : outer_(outer) {}

  /// Declares a loop's target or a macro's parameter.
  void declare(const std::string& name) { names_.insert(name); }

  void resolve(Node& body) {
    visit(body, false);
    for (Node* node : inner_) resolve_inner(*node);
    if (inner_.empty() || own_.children.empty()) return;
    body.children.insert(body.children.begin(), std::move(own_));
  }

 private:
  using Is = Node::Kind;

  bool knows(const std::string& name) const {
    return names_.contains(name) || (outer_ != nullptr && outer_->knows(name));
  }

  void store(const std::string& name, bool is_conditional) {
    if (!is_conditional && !knows(name)) {
      const Node targets{.kind = Is::list, .children = {{.kind = Is::name, .name = name}}};
      own_.children.push_back({.kind = Is::assign, .children = {targets, {.value = Value::undefined(name)}}});
    }
    names_.insert(name);
  }

  void visit(Node& node, bool is_conditional) {
    std::vector<Node>& parts = node.children;
    if (node.kind == Is::name || node.kind == Is::call) names_.insert(node.name);
    if (node.kind == Is::assign && node.name.empty()) {
      visit(parts[1], is_conditional);
      for (const Node& target : parts[0].children) store(target.name, is_conditional);
    } else if (node.kind == Is::loop || node.kind == Is::macro || node.kind == Is::capture ||
               node.kind == Is::generation) {
      if (node.kind == Is::loop) visit(parts[1], is_conditional);
      if (node.kind == Is::macro) store(node.name, is_conditional);
      inner_.push_back(&node);
    } else {
      for (Node& part : parts) visit(part, is_conditional || node.kind == Is::choice);
    }
  }

  void resolve_inner(Node& node) const {
    std::vector<Node>& parts = node.children;
    Block block(this);
    if (node.kind == Is::loop) {
      for (const Node& target : parts[0].children) block.declare(target.name);
      block.resolve(parts[3]);
      return Block(this).resolve(parts[4]);
    }
    for (std::size_t i = 1; i < parts.size(); ++i) {
      block.declare(parts[i].name);
      block.visit(parts[i], false);
    }
    block.resolve(parts[0]);
  }

  const Block* outer_;
  std::set<std::string> names_;  // The names that the block's own statements read or set.
  std::vector<Node*> inner_;
  Node own_{Is::sequence};  // Statements that make the block's own names undefined.
};

}  // namespace

void resolve_scopes(Node& root) { Block(nullptr).resolve(root); }

}  // namespace tessera::detail::jinja
