#include <algorithm>
#include <deque>
#include <utility>

#include "runtime/refuse.hpp"
#include "text/jinja/budget.hpp"
#include "text/jinja/syntax.hpp"

namespace tessera::detail::jinja {
namespace {

/// The message that a value is, or that the template has made it from. -1 for any other value.
std::int32_t message_of(const Value& value) {
  if (value.kind != Value::Kind::dict) return -1;
  for (const char* key : {"role", "content"}) {
    const Value* member = find_entry(*value.entries, key);
    if (member == nullptr || member->kind != Value::Kind::string || member->view().empty()) continue;
    if (const std::int32_t message = member->text->origin_at(0).message; message >= 0) return message;
  }
  return -1;
}

class Renderer {
 public:
  explicit Renderer(Entries variables) : budget_(variables) { scopes_.push_back({std::move(variables)}); }

  int line() const { return line_; }

  Text text_of(const Node& statements) {
    Text outer = std::exchange(out_, {});
    run(statements);
    return std::exchange(out_, std::move(outer));
  }

 private:
  using Is = Node::Kind;
  enum class Flow : std::uint8_t { onward, next_item, leave_loop };

  struct Scope {
    Entries names{};
    std::size_t parent = 0;   ///< For a macro, the scope in which it was defined.
    std::int64_t serial = 0;  ///< Tells this scope from earlier ones at the same index.
  };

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

  template <class Action>
  auto in_scope(std::size_t parent, const Action& action) {
    scopes_.push_back({{}, parent, ++last_serial_});
    auto result = action();
    scopes_.pop_back();
    return result;
  }
  template <class Action>
  auto in_scope(const Action& action) {
    return in_scope(scopes_.size() - 1, action);
  }

  Flow run(const Node& node) {
    return visit(node, [&] { return run_statement(node); });
  }
  Value value_of(const Node& node) {
    Value value = visit(node, [&] { return evaluate(node); });
    const bool is_shared = node.kind == Is::name || node.kind == Is::member || node.kind == Is::attribute ||
                           node.kind == Is::literal || node.kind == Is::choice;
    if (is_shared) return value;
    // A new list shares its items.
    budget_.spend_bytes(value.entries ? value.entries->size() * sizeof(Entry) : value.bytes());
    return value;
  }

  void write(const Text& text) {
    budget_.spend_bytes(text.memory());
    budget_.check_output(out_.size() + text.size());
    out_.append(text, turn_);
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
      case Is::generation: run_generation(parts[0]); break;
      case Is::macro:
        put(scopes_.back().names, node.name,
            {.kind = Value::Kind::function, .whole = scopes_.back().serial, .definition = &node});
        break;
      default: {
        const Value value = value_of(parts[0]);
        if (value.kind == Value::Kind::string) {
          write(*value.text);
        } else {
          write(value.str());
        }
      }
    }
    return Flow::onward;
  }

  void run_generation(const Node& body) {
    const Text text = in_scope([&] { return text_of(body); });
    Text marked;
    for (Text::Run run : text.runs()) {
      run.origin.generated = true;
      marked.append(text.view().substr(run.start, run.end - run.start), run.origin);
    }
    write(marked);
  }

  void put(Entries& entries, std::string_view name, const Value& value) {
    budget_.spend_search(entries);
    budget_.spend_bytes(name.size());
    set_entry(entries, name, value);
  }

  void bind(const Node& targets, const Value& value) {
    if (targets.children.size() == 1) return put(scopes_.back().names, targets.children[0].name, value);
    budget_.spend_bytes(value.bytes() + targets.children.size() * sizeof(Entry));
    const std::shared_ptr<const Entries> items = value.items();
    if (items->size() != targets.children.size())
      throw Fault(fmt::format("{} values meet {} names", items->size(), targets.children.size()));
    for (std::size_t i = 0; i < items->size(); ++i)
      put(scopes_.back().names, targets.children[i].name, (*items)[i].value);
  }

  void assign(const Node& node) {
    const Value value = value_of(node.children[1]);
    if (node.name.empty()) return bind(node.children[0], value);
    const Value space = value_of(node.children[0].children[0]);
    if (space.kind != Value::Kind::space || value.kind == Value::Kind::space)
      throw Fault("only a namespace's member can be set, and not to a namespace");
    budget_.spend(filter_reads_.size() / 8);
    // Jinja evaluates a loop's filter between iterations, but here it is evaluated before the first.
    if (std::ranges::count(filter_reads_, std::pair(space.entries, node.name)) > 0)
      throw Fault("changing what a loop's 'if' reads is not implemented");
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
                  {"length", Value::integer(size)},
                  {"depth", Value::integer(1)},
                  {"depth0", Value::integer(0)},
                  {"previtem", index > 0 ? items[index - 1].value : Value()},
                  {"nextitem", index + 1 < size ? items[index + 1].value : Value()}};
    static const auto name = std::make_shared<const Text>("loop");
    return {.kind = Value::Kind::space, .text = name, .entries = std::make_shared<Entries>(std::move(state))};
  }

  Entries items_of_loop(const std::vector<Node>& parts) {
    const std::shared_ptr<const Entries> all = value_of(parts[1]).items();
    budget_.spend_bytes(all->size() * sizeof(Entry));
    if (parts[2].kind == Is::literal && parts[2].value.truth()) return *all;
    const bool was_filtering = std::exchange(is_filtering_, true);
    Entries items;
    for (const Entry& item : *all) {
      const bool passes = in_scope([&] {
        bind(parts[0], item.value);
        return value_of(parts[2]).truth();
      });
      if (passes) items.push_back(item);
    }
    is_filtering_ = was_filtering;
    return items;
  }

  Flow run_loop(const std::vector<Node>& parts) {
    const std::size_t outer_reads = filter_reads_.size();
    const Entries items = items_of_loop(parts);
    const std::int32_t outer_turn = turn_;
    const std::optional<std::int64_t> outer_counter = counter_;
    bool has_finished_a_pass = false;
    for (std::int64_t i = 0; i < std::ssize(items); ++i) {
      const Value& item = items[i].value;
      budget_.spend(16);
      if (item.kind == Value::Kind::dict) budget_.spend_search(*item.entries);
      const std::int32_t message = message_of(item);
      turn_ = message >= 0 ? message : outer_turn;
      counter_ = item.kind == Value::Kind::integer ? std::optional(item.whole) : std::nullopt;
      const Flow flow = in_scope([&] {
        put(scopes_.back().names, "loop", loop_state(items, i));
        bind(parts[0], item);
        return run(parts[3]);
      });
      if (flow == Flow::leave_loop) break;
      has_finished_a_pass |= flow == Flow::onward;
    }
    turn_ = outer_turn;
    counter_ = outer_counter;
    if (!is_filtering_) filter_reads_.resize(outer_reads);
    return has_finished_a_pass ? Flow::onward : in_scope([&] { return run(parts[4]); });
  }

  Value variable(const std::string& name) {
    for (std::size_t scope = scopes_.size() - 1;; scope = scopes_[scope].parent) {
      budget_.spend_search(scopes_[scope].names);
      if (const Value* found = find_entry(scopes_[scope].names, name)) return *found;
      if (scope == 0) break;
    }
    return Value::named(is_global_function(name) ? Value::Kind::function : Value::Kind::undefined, name);
  }

  Arguments arguments_of(const Node& node, std::size_t first) {
    Arguments arguments;
    for (std::size_t i = first; i < node.children.size(); ++i) {
      const Node& child = node.children[i];
      const bool named = child.kind == Is::keyword;
      Value value = value_of(named ? child.children[0] : child);
      if (!named || child.name != "**") {
        arguments.all.push_back({named ? child.name : "", std::move(value)});
        continue;
      }
      if (value.kind != Value::Kind::dict || find_entry(*value.entries, "") != nullptr)
        throw Fault("** needs a dict of names, not " + value.description());
      budget_.spend(value.entries->size() * (value.entries->size() / 8 + 2));
      arguments.all.insert(arguments.all.end(), value.entries->begin(), value.entries->end());
    }
    return arguments;
  }

  void bind_parameters(const Node& macro, const Arguments& arguments) {
    std::size_t used = 0;
    for (std::size_t i = 1; i < macro.children.size(); ++i) {
      const Node& parameter = macro.children[i];
      const bool is_given = arguments.has(i - 1, parameter.name);
      used += is_given ? 1 : 0;
      budget_.spend_search(arguments.all);
      put(scopes_.back().names, parameter.name, is_given ? arguments.get(i - 1, parameter.name) : Value());
    }
    if (used != arguments.all.size())
      throw Fault(fmt::format("the macro '{}' does not take these arguments", macro.name));
    for (std::size_t i = 1; i < macro.children.size(); ++i) {
      const Node& parameter = macro.children[i];
      if (arguments.has(i - 1, parameter.name)) continue;
      const Value value = value_of(parameter.children[0]);
      put(scopes_.back().names, parameter.name, value);
    }
  }

  Value call(const Node& node) {
    const Value callee = variable(node.name);
    const Arguments arguments = arguments_of(node, 0);
    if (callee.kind == Value::Kind::undefined) return call_function(node.name, arguments);
    if (callee.kind != Value::Kind::function) throw Fault(callee.description() + " cannot be called");
    if (callee.definition == nullptr) return call_function(callee.view(), arguments);
    const auto home = std::ranges::find(scopes_, callee.whole, &Scope::serial);
    if (home == scopes_.end()) throw Fault("calling a macro outside the block that defines it is not implemented");
    return in_scope(home - scopes_.begin(), [&] {
      bind_parameters(*callee.definition, arguments);
      return Value::string(text_of(callee.definition->children[0]));
    });
  }

  Value evaluate(const Node& node) {
    switch (node.kind) {
      case Is::literal: return node.value;
      case Is::name: return variable(node.name);
      case Is::list:
        return Value::list(arguments_of(node, 0).all, node.name.empty() ? Value::Form::plain : Value::Form::tuple);
      case Is::call: return call(node);
      case Is::capture: return Value::string(in_scope([&] { return text_of(node.children[0]); }));
      case Is::dict: {
        const Entries parts = arguments_of(node, 0).all;
        Entries members;
        Origin origin;  // Keys have no origin of their own, so the dict keeps the origin of a key from the chat.
        for (std::size_t i = 0; i < parts.size(); i += 2) {
          const Text& key = parts[i].value.characters();
          if (key.size() > 0 && key.origin_at(0).part >= 0) origin = key.origin_at(0);
          put(members, key.view(), parts[i + 1].value);
        }
        return Value::container(Value::Kind::dict, std::move(members), origin);
      }
      default: return evaluate_on(value_of(node.children[0]), node);
    }
  }

  Value member_of(const Value& object, const Node& node) {
    const Value key = value_of(node.children[1]);
    if (object.entries && object.kind != Value::Kind::list) budget_.spend_search(*object.entries);
    budget_.spend((key.is_whole() ? object.view().size() : key.view().size()) / 8);
    if (is_filtering_ && object.kind == Value::Kind::space) filter_reads_.emplace_back(object.entries, key.view());
    Value member = node.kind == Is::attribute ? object.attribute(key) : object.at(key);
    // A loop over numbers reaches its message as `messages[i]`.
    const bool by_counter = node.children[1].kind == Is::name && key.is_whole() && key.whole == counter_;
    if (const std::int32_t message = by_counter ? message_of(member) : -1; message >= 0) turn_ = message;
    return member;
  }

  Value evaluate_on(const Value& first, const Node& node) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Is::member:
      case Is::attribute: return member_of(first, node);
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
    if (node.kind == Is::test) return Value::boolean(apply_test(node.name, first, arguments));
    if (node.kind == Is::binary) {
      Value result = apply_operator(node.name, first, arguments.all[0].value, turn_);
      if (node.name == "*") budget_.spend(result.view().size() / 8);
      return result;
    }
    budget_.spend(first.view().size() / 8);  // The other operations may go character by character.
    if (node.kind == Is::slice) return slice_of(first, arguments.get(0), arguments.get(1), arguments.get(2));
    Value result =
        node.kind == Is::method ? call_method(node.name, first, arguments) : apply_filter(node.name, first, arguments);
    if (node.name == "map") budget_.spend_bytes(result.bytes());
    return result;
  }

  Budget budget_;
  std::deque<Scope> scopes_;
  std::int64_t last_serial_ = 0;
  Text out_;
  std::int32_t turn_ = -1;               // The message that the loops are at.
  std::optional<std::int64_t> counter_;  // The innermost loop's item, if that is an integer.
  // The members of namespaces that the filters of the running loops have read.
  std::vector<std::pair<std::shared_ptr<Entries>, std::string>> filter_reads_;
  bool is_filtering_ = false;
  int depth_ = 0, line_ = 1;
};

}  // namespace

Text render(const Node& root, Entries variables, const std::string& origin) {
  Renderer renderer(std::move(variables));
  try {
    return renderer.text_of(root);
  } catch (const Fault& fault) {
    refuse(origin, "line {}: {}", renderer.line(), std::string_view(fault.what()).substr(0, 1000));
  }
}

}  // namespace tessera::detail::jinja
