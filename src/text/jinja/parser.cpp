#include <algorithm>
#include <utility>

#include "runtime/refuse.hpp"
#include "text/jinja/syntax.hpp"

namespace tessera::detail::jinja {
namespace {

class Parser {
 public:
  Parser(std::string_view source, const std::string& origin) : origin_(origin), tokens_(tokens_of(source, origin)) {}

  Node whole() { return statements({}); }

 private:
  using Is = Node::Kind;
  using Words = std::initializer_list<std::string_view>;
  static constexpr int max_height = 100;

  const Token& next() const { return tokens_[place_]; }
  const Token& take() { return tokens_[next().kind == Token::Kind::end ? place_ : place_++]; }
  bool at(Words words, std::size_t ahead = 0) const {
    const Token& token = tokens_[std::min(place_ + ahead, tokens_.size() - 1)];
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
           std::ranges::count(words, token.text) > 0;
  }
  bool skip(std::string_view word) { return at({word}) && (take(), true); }
  [[noreturn]] void unexpected(std::string_view wanted) const {
    refuse(origin_, "line {}: expected {}, not {}", next().line, wanted,
           next().kind == Token::Kind::end ? "the end" : "'" + next().text.substr(0, 40) + "'");
  }
  void expect(std::string_view word) {
    if (!skip(word)) unexpected(fmt::format("'{}'", word));
  }
  std::string expect(Token::Kind kind, std::string_view wanted) {
    if (next().kind != kind) unexpected(wanted);
    return take().text;
  }
  std::string name() { return expect(Token::Kind::name, "a name"); }
  void close() { expect(Token::Kind::close, "the end of the tag"); }

  void require_shallow(int depth) const {
    if (depth > max_height)
      refuse(origin_, "line {}: the template is nested more than {} deep", next().line, max_height);
  }
  Node nested(Node (Parser::*rule)()) {
    require_shallow(++depth_);
    Node node = (this->*rule)();
    --depth_;
    return node;
  }
  void adopt(Node& parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    require_shallow(parent.height);
    parent.children.push_back(std::move(child));
  }
  template <class... Children>
  Node make(Is kind, std::string name, Children... children) const {
    Node node{kind, tokens_[place_ > 0 ? place_ - 1 : 0].line, std::move(name)};
    (adopt(node, std::move(children)), ...);
    return node;
  }
  Node literal(Value value) const { return {.line = next().line, .value = std::move(value)}; }

  /// Parses up to a statement that starts with one of `ends`, which is left unread.
  Node statements(Words ends) {
    Node sequence = make(Is::sequence, "");
    while (next().kind != Token::Kind::end) {
      const Token& token = take();
      if (token.kind == Token::Kind::text) {
        adopt(sequence, make(Is::output, "", literal(Value::string(token.text))));
      } else if (token.kind == Token::Kind::open_output) {
        adopt(sequence, make(Is::output, "", expression()));
        close();
      } else if (at(ends)) {
        return sequence;
      } else {
        adopt(sequence, nested(&Parser::statement));
        close();
      }
    }
    if (ends.size() > 0) unexpected(*ends.begin());
    return sequence;
  }
  Node body(Words ends) {
    close();
    return statements(ends);
  }
  Node last_body(std::string_view end) {
    Node sequence = body({end});
    take();
    return sequence;
  }
  /// A body whose text is collected, and which `break` and `continue` therefore cannot leave.
  Node closed_body(std::string_view end) {
    const int outer = std::exchange(loops_, 0);
    Node sequence = last_body(end);
    loops_ = outer;
    return sequence;
  }
  Node other_branch(std::string_view end) { return take().text == "else" ? last_body(end) : make(Is::sequence, ""); }

  Node statement() {
    if (skip("if")) return conditional();
    if (skip("for")) return loop();
    if (skip("set")) return assignment();
    if (skip("macro")) return macro();
    if (skip("generation")) return make(Is::generation, "", closed_body("endgeneration"));
    if (loops_ > 0 && at({"break", "continue"})) return make(Is::loop_exit, take().text);
    unexpected("if, for, set, macro or generation, or break or continue in a loop");
  }
  Node conditional() {
    Node node = make(Is::choice, "", expression());
    adopt(node, body({"endif", "elif", "else"}));
    adopt(node, skip("elif") ? nested(&Parser::conditional) : other_branch("endif"));
    return node;
  }
  Node targets() {
    Node names = make(Is::list, "");
    const bool enclosed = skip("(");
    do adopt(names, make(Is::name, name()));
    while (skip(","));
    if (enclosed) expect(")");
    return names;
  }
  Node loop() {
    Node node = make(Is::loop, "", targets());
    expect("in");
    adopt(node, disjunction());
    adopt(node, skip("if") ? expression() : literal(Value::boolean(true)));
    ++loops_;
    adopt(node, body({"endfor", "else"}));
    --loops_;
    adopt(node, other_branch("endfor"));
    return node;
  }
  Node assignment() {
    Node node = make(Is::assign, "", targets());
    if (skip(".")) node.name = name();
    adopt(node, skip("=") ? tuple() : make(Is::capture, "", closed_body("endset")));
    return node;
  }
  Node macro() {
    Node node = make(Is::macro, name(), Node{});
    expect("(");
    separated(")", [&] {
      Node parameter = make(Is::keyword, name());
      adopt(parameter, skip("=") ? expression() : literal(Value::undefined(parameter.name)));
      adopt(node, std::move(parameter));
    });
    node.children[0] = closed_body("endmacro");
    return node;
  }

  template <class Item>
  void separated(std::string_view end, const Item& item) {
    while (!skip(end)) {
      item();
      if (!at({end})) expect(",");
    }
  }
  void add_arguments(Node& call) {
    separated(")", [&] {
      if (skip("**")) return adopt(call, make(Is::keyword, "**", expression()));
      const bool follows_keyword = !call.children.empty() && call.children.back().kind == Is::keyword;
      if (!at({"="}, 1) && follows_keyword) unexpected("a keyword argument");
      if (!at({"="}, 1)) return adopt(call, expression());
      const std::string keyword = name();
      take();
      adopt(call, make(Is::keyword, keyword, expression()));
    });
  }

  Node tuple() {
    Node first = expression();
    if (!at({","})) return first;
    Node all = make(Is::list, "tuple", std::move(first));
    while (skip(",") && !at({")"})) adopt(all, expression());
    return all;
  }
  Node expression() { return nested(&Parser::choice); }
  Node choice() {
    Node value = disjunction();
    if (!skip("if")) return value;
    Node node = make(Is::choice, "", disjunction());
    adopt(node, std::move(value));
    adopt(node, skip("else") ? expression() : literal({}));
    return node;
  }
  Node chain(Words operators, Node (Parser::*operand)()) {
    Node left = (this->*operand)();
    while (at(operators)) {
      left = make(Is::binary, take().text, std::move(left));
      adopt(left, (this->*operand)());
    }
    return left;
  }
  Node disjunction() { return chain({"or"}, &Parser::conjunction); }
  Node conjunction() { return chain({"and"}, &Parser::negation); }
  Node negation() { return skip("not") ? make(Is::negation, "", nested(&Parser::negation)) : comparison(); }
  bool at_comparison() const { return at({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at({"not"}) && at({"in"}, 1)); }
  Node comparison() {
    Node left = sum();
    return at_comparison() ? compared(std::move(left), 0) : left;
  }
  Node compared(Node left, int links) {
    require_shallow(links);
    const bool negated = skip("not");
    Node node = make(Is::binary, take().text, std::move(left));
    adopt(node, sum());
    // `a < b < c` is `a < b and b < c`, as long as it does no harm to work out `b` twice.
    const Node& middle = node.children[1];
    const bool chains = at_comparison() && middle.kind != Is::call && middle.height <= 2;
    Node again = chains ? middle : Node{};
    if (negated) node = make(Is::negation, "", std::move(node));
    return chains ? make(Is::binary, "and", std::move(node), compared(std::move(again), links + 1)) : node;
  }
  Node sum() { return chain({"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain({"~"}, &Parser::product); }
  Node product() { return chain({"*", "//", "%"}, &Parser::filtered); }
  Node signed_value() {
    return skip("-") ? make(Is::binary, "-", literal(Value::integer(0)), nested(&Parser::signed_value))
                     : postfix(primary());
  }
  Node filtered() {
    Node value = signed_value();
    while (at({"|", "is"})) {
      const bool is_test = take().text == "is", negated = is_test && skip("not");
      value = make(is_test ? Is::test : Is::filter, name(), std::move(value));
      const bool bare_argument = next().kind == Token::Kind::string || next().kind == Token::Kind::number ||
                                 at({"["}) ||
                                 (next().kind == Token::Kind::name && !at({"and", "or", "else", "if", "is"}));
      if (skip("(")) {
        add_arguments(value);
      } else if (is_test && bare_argument) {
        adopt(value, postfix(primary()));
      }
      if (negated) value = make(Is::negation, "", std::move(value));
    }
    return value;
  }

  Node postfix(Node value) {
    while (at({".", "["})) {
      if (take().text == "[") {
        value = subscript(std::move(value));
      } else if (at({"("}, 1)) {
        value = make(Is::method, name(), std::move(value));
        take();
        add_arguments(value);
      } else if (next().kind == Token::Kind::number) {
        value = make(Is::member, "", std::move(value), primary());
      } else {
        value = make(Is::attribute, "", std::move(value), literal(Value::string(name())));
      }
    }
    return value;
  }
  Node subscript(Node object) {
    const auto bound = [&] { return at({":", "]"}) ? literal(Value::none()) : expression(); };
    Node node = make(Is::member, "", std::move(object), bound());
    if (skip(":")) {
      node.kind = Is::slice;
      adopt(node, bound());
      adopt(node, skip(":") ? bound() : literal(Value::none()));
    }
    expect("]");
    return node;
  }
  Node number() {
    const std::string& spelled = next().text;
    if (spelled.size() > 300 || (spelled.size() > 1 && spelled[0] == '0' && spelled[1] != '.')) unexpected("a number");
    return literal(Value::from({Json::Kind::number, take().text}));
  }
  Node primary() {
    if (next().kind == Token::Kind::number) return number();
    if (next().kind == Token::Kind::string) {
      std::string text;
      while (next().kind == Token::Kind::string) text += take().text;
      return literal(Value::string(text));
    }
    if (at({"true", "True", "false", "False"})) return literal(Value::boolean(take().text.ends_with("rue")));
    if (skip("none") || skip("None")) return literal(Value::none());
    if (skip("(")) {
      Node inner = at({")"}) ? make(Is::list, "tuple") : tuple();
      expect(")");
      return inner;
    }
    if (at({"[", "{"})) return collection();
    if (at({"self", "varargs", "kwargs", "caller"}))
      refuse(origin_, "line {}: '{}' is not implemented", next().line, next().text);
    Node node = make(Is::name, expect(Token::Kind::name, "a value"));
    if (skip("(")) {
      node.kind = Is::call;
      add_arguments(node);
    }
    return node;
  }
  Node collection() {
    const bool is_dict = take().text == "{";
    Node node = make(is_dict ? Is::dict : Is::list, "");
    separated(is_dict ? "}" : "]", [&] {
      adopt(node, expression());
      if (!is_dict) return;
      expect(":");
      adopt(node, expression());
    });
    return node;
  }

  const std::string& origin_;
  std::vector<Token> tokens_;
  std::size_t place_ = 0;
  int depth_ = 0, loops_ = 0;
};

}  // namespace

Node parse(std::string_view source, const std::string& origin) {
  Node root = Parser(source, origin).whole();
  resolve_scopes(root);
  return root;
}

}  // namespace tessera::detail::jinja
