#include <deque>
#include <utility>

#include "io/jinja/budget.hpp"
#include "io/jinja/syntax.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail::jinja {
namespace {

class Renderer {
 public:
  explicit Renderer(Entries variables) : budget_(variables) { scopes_.push_back(std::move(variables)); }

  int line() const { return line_; }

  std::string text_of(const Node& statements) {
    std::string outer = std::exchange(out_, {});
    run(statements);
    return std::exchange(out_, std::move(outer));
  }

 private:
  using Is = Node::Kind;
  enum class Flow : std::uint8_t { onward, next_item, leave_loop };

  template <class Action>
  auto visit(const Node& node, const Action& action) {
    budget_.spend(1);
    budget_.spend_bytes(node.name.size());
    if (++depth_ > 400) throw Fault("macros call each other too deeply");
    line_ = node.line;
    auto result = action();
    --depth_;
    return result;
  }

  Flow run(const Node& node) {
    return visit(node, [&] { return run_statement(node); });
  }
  Value value_of(const Node& node) {
    Value value = visit(node, [&] { return evaluate(node); });
    const bool is_new = node.kind != Is::name && node.kind != Is::member;
    budget_.spend_bytes(is_new ? value.bytes() : value.text.size());
    return value;
  }

  Flow run_statement(const Node& node) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Is::sequence:
        for (const Node& part : parts) {
          if (const Flow flow = run(part); flow != Flow::onward) return flow;
        }
        break;
      case Is::choice: return run(parts[value_of(parts[0]).truth() ? 1 : 2]);
      case Is::loop_exit: return node.name == "break" ? Flow::leave_loop : Flow::next_item;
      case Is::loop: return run_loop(parts);
      case Is::assign: assign(node); break;
      case Is::macro: put(scopes_.back(), node.name, {.kind = Value::Kind::macro, .definition = &node}); break;
      default: {
        const Value value = value_of(parts[0]);
        budget_.spend_bytes(value.bytes());
        const std::string text = value.str();
        budget_.check_output(out_.size() + text.size());
        append_text(out_, text);
      }
    }
    return Flow::onward;
  }

  void put(Entries& entries, const std::string& name, const Value& value) {
    budget_.spend_search(entries);
    budget_.spend_bytes(name.size());
    set_entry(entries, name, value);
  }

  void bind(const Node& targets, const Value& value) {
    if (targets.children.size() == 1) return put(scopes_.back(), targets.children[0].name, value);
    budget_.spend_bytes(value.bytes() + targets.children.size() * sizeof(Entry));
    const std::shared_ptr<const Entries> items = value.items();
    if (items->size() != targets.children.size())
      throw Fault(fmt::format("{} values meet {} names", items->size(), targets.children.size()));
    for (std::size_t i = 0; i < items->size(); ++i) put(scopes_.back(), targets.children[i].name, (*items)[i].value);
  }

  void assign(const Node& node) {
    const Value value = value_of(node.children[1]);
    if (node.name.empty()) return bind(node.children[0], value);
    const Value space = value_of(node.children[0].children[0]);
    if (space.kind != Value::Kind::space || value.kind == Value::Kind::space)
      throw Fault("only a namespace's member can be set, and not to a namespace");
    put(*space.entries, node.name, value);
  }

  static Value loop_state(const Entries& items, std::int64_t index) {
    const std::int64_t size = std::ssize(items);
    Entries state{{"index0", Value::integer(index)},
                  {"index", Value::integer(index + 1)},
                  {"first", Value::boolean(index == 0)},
                  {"last", Value::boolean(index == size - 1)},
                  {"revindex", Value::integer(size - index)},
                  {"revindex0", Value::integer(size - index - 1)},
                  {"length", Value::integer(size)}};
    if (index > 0) state.push_back({"previtem", items[index - 1].value});
    if (index + 1 < size) state.push_back({"nextitem", items[index + 1].value});
    return Value::container(Value::Kind::dict, std::move(state));
  }

  Flow run_loop(const std::vector<Node>& parts) {
    const Value source = value_of(parts[1]);
    const std::shared_ptr<const Entries> all = source.items();
    budget_.spend_bytes(source.bytes() + all->size() * sizeof(Entry));
    Entries items;
    scopes_.emplace_back();
    for (const Entry& item : *all) {
      bind(parts[0], item.value);
      if (value_of(parts[2]).truth()) items.push_back(item);
    }
    for (std::int64_t i = 0; i < std::ssize(items); ++i) {
      budget_.spend(8);
      scopes_.back() = {{"loop", loop_state(items, i)}};
      bind(parts[0], items[i].value);
      if (run(parts[3]) == Flow::leave_loop) break;
    }
    scopes_.pop_back();
    return items.empty() ? run(parts[4]) : Flow::onward;
  }

  Value variable(const std::string& name) {
    budget_.spend_search(scopes_[0]);
    for (std::size_t scope = scopes_.size(); scope-- > first_visible_;) {
      budget_.spend_search(scopes_[scope]);
      if (const Value* found = find_entry(scopes_[scope], name)) return *found;
    }
    const Value* global = find_entry(scopes_[0], name);
    return global != nullptr ? *global : Value::undefined(name);
  }

  Arguments arguments_of(const Node& node, std::size_t first) {
    Arguments arguments;
    for (std::size_t i = first; i < node.children.size(); ++i) {
      const Node& child = node.children[i];
      const bool named = child.kind == Is::keyword;
      arguments.all.push_back({named ? child.name : "", value_of(named ? child.children[0] : child)});
    }
    return arguments;
  }

  Value call(const Node& node) {
    const Arguments arguments = arguments_of(node, 0);
    const Node* macro = variable(node.name).definition;
    if (macro == nullptr) return call_function(node.name, arguments);
    const std::size_t outer = std::exchange(first_visible_, scopes_.size());
    scopes_.emplace_back();
    for (std::size_t i = 1; i < macro->children.size(); ++i) {
      const Node& parameter = macro->children[i];
      const Value given = arguments.get(i - 1, parameter.name);
      budget_.spend_search(arguments.all);
      budget_.spend_bytes(given.text.size());
      const Value value = given.kind != Value::Kind::undefined ? given : value_of(parameter.children[0]);
      put(scopes_.back(), parameter.name, value);
    }
    Value result = Value::string(text_of(macro->children[0]));
    scopes_.pop_back();
    first_visible_ = outer;
    return result;
  }

  Value evaluate(const Node& node) {
    switch (node.kind) {
      case Is::literal: return node.value;
      case Is::name: return variable(node.name);
      case Is::list: return Value::list(arguments_of(node, 0).all);
      case Is::call: return call(node);
      case Is::capture: return Value::string(text_of(node.children[0]));
      case Is::dict: {
        const Entries parts = arguments_of(node, 0).all;
        Entries members;
        for (std::size_t i = 0; i < parts.size(); i += 2) put(members, parts[i].value.characters(), parts[i + 1].value);
        return Value::container(Value::Kind::dict, std::move(members));
      }
      default: return evaluate_on(value_of(node.children[0]), node);
    }
  }

  Value evaluate_on(const Value& first, const Node& node) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Is::member:
        if (first.entries && first.kind != Value::Kind::list) budget_.spend_search(*first.entries);
        budget_.spend(first.text.size() / 8);
        return first.at(value_of(parts[1]));
      case Is::negation: return Value::boolean(!first.truth());
      case Is::choice: return value_of(parts[first.truth() ? 1 : 2]);
      default: break;
    }
    if (node.kind == Is::binary && (node.name == "and" || node.name == "or"))
      return first.truth() == (node.name == "or") ? first : value_of(parts[1]);
    return operate(first, node, arguments_of(node, 1));
  }

  Value operate(const Value& first, const Node& node, const Arguments& arguments) {
    if (node.kind != Is::test || !arguments.all.empty()) budget_.spend_operation(node.name, first, arguments);
    if (node.kind == Is::test) return Value::boolean(apply_test(node.name, first, arguments.get(0)));
    if (node.kind == Is::binary) return apply_operator(node.name, first, arguments.all[0].value);
    budget_.spend(first.text.size() / 8);  // The others may go character by character.
    if (node.kind == Is::slice) return slice_of(first, arguments.get(0), arguments.get(1), arguments.get(2));
    return node.kind == Is::method ? call_method(node.name, first, arguments)
                                   : apply_filter(node.name, first, arguments);
  }

  Budget budget_;
  std::deque<Entries> scopes_;
  std::size_t first_visible_ = 0;  // A macro sees its own scopes and the outermost.
  std::string out_;
  int depth_ = 0, line_ = 1;
};

}  // namespace

std::string render(const Node& root, Entries variables, const std::string& origin) {
  Renderer renderer(std::move(variables));
  try {
    return renderer.text_of(root);
  } catch (const Fault& fault) {
    refuse(origin, "line {}: {}", renderer.line(), std::string_view(fault.what()).substr(0, 1000));
  }
}

}  // namespace tessera::detail::jinja
