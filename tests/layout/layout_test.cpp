#include <random>
#include <type_traits>

#include "support/catch.hpp"
#include "tessera/layout/reshard_plan.hpp"
#include "tessera/tensor.hpp"

using namespace tessera;

namespace {

template <class A, class B>
constexpr bool same = std::is_same_v<A, B>;

// Spellings.
static_assert(same<P<"a@x  b | reduced(z,y)">, PartitionSpec<" a @ (x) b|reduced(y, z)">>);
static_assert(same<P<"a | reduced(x) | unreduced(y)">, P<"a | unreduced(y) | reduced(x)">>);
static_assert(!same<P<"a@(x,y)">, P<"a@(y,x)">>);
static_assert(ValidLayout<""> && ValidLayout<" | reduced(data)"> && !ValidLayout<"a@x b@x"> && !ValidLayout<"a@">);
static_assert(same<GradientSpec<P<"a@x | unreduced(y) | reduced(z)">>, P<"a@x | unreduced(z) | reduced(y)">>);
static_assert(same<GradientSpec<Auto>, Auto>);

// Asking without failing.
static_assert(!Multipliable<P<"heads@tensor head_dim">, P<"head_dim@tensor">>);
static_assert(Multipliable<P<"heads@tensor head_dim">, P<"head_dim | reduced(tensor)">>);
static_assert(Multipliable<Auto, P<"head_dim@tensor">>);
static_assert(!Addable<P<"a | unreduced(x)">, P<"a">> && Addable<P<"a | unreduced(x)">, P<"a | unreduced(x)">>);
static_assert(!Addable<P<"a b">, P<"a c">>);
static_assert(Finished<P<"a | reduced(x)">> && !Finished<P<"a | unreduced(x)">>);
static_assert(Contractible<P<"m@x k">, P<"k n@y">, "m n"> && !Contractible<P<"m k@x">, P<"k@x n">, "m n">);

// A pending sum that meets its dual leaves all of a contraction pending, or none of it.
constexpr Fault paired_to(std::string_view to) {
  return rules::einsum_to(P<"k@(x,y) m | unreduced(z)">::layout, P<"k@(x,y) | reduced(z)">::layout,
                          try_parse_layout(to).layout)
      .fault;
}
static_assert(paired_to("m | unreduced(x,y,z)") == Fault::none && paired_to("m | unreduced(z)") == Fault::none);
static_assert(paired_to("m | unreduced(x,z)") == Fault::unreduced_operand &&
              paired_to("m | unreduced(w)") == Fault::unreduced_operand);

// Keys need their whole length, even when they are the queries themselves.
constexpr const Layout& by_length = P<"b l@x h d">::layout;
static_assert(rules::attention(by_length, by_length, by_length).fault == Fault::hidden_communication);

// The default placement.
using D = DefaultRules;
static_assert(same<OnStream<D, "batch length embed">, P<"batch@(data,fsdp,expert) length@(context,tensor) embed">>);
static_assert(
    same<Shared<D, "batch length embed">, P<"batch@(data,fsdp,expert) length@context embed | reduced(tensor)">>);
static_assert(same<Stored<D, "heads head_dim embed">, P<"heads@tensor head_dim embed@(fsdp,context,expert)">>);
static_assert(
    same<Shared<D, "heads head_dim embed">, P<"heads@tensor head_dim embed | reduced(data,fsdp,expert,context)">>);
static_assert(same<Shared<D, "batch kv_length kv_heads head_dim">,
                   P<"batch@(data,fsdp,expert) kv_length kv_heads@tensor head_dim | reduced(context)">>);
static_assert(same<Stored<D, "experts mlp embed">, P<"experts@expert mlp@tensor embed@(fsdp,context)">>);
static_assert(same<Stored<D, "norm">, P<"norm">>);
static_assert(same<InUse<AutoRules<>, "mlp">, Constraint<P<"mlp@tensor">>>);

std::string route(std::string_view from, std::string_view to) {
  constexpr const char* kinds[] = {"local", "all-reduce", "reduce-scatter", "all-gather", "all-to-all"};
  std::string text;
  for (const auto& step : detail::plan_reshard(parse_layout(from), parse_layout(to))) {
    text.append(text.empty() ? "" : " ").append(kinds[static_cast<int>(step.kind)]);
    if (!step.group.empty()) text.append("(").append(to_string(step.group)).append(")");
  }
  return text;
}

}  // namespace

TEST_CASE("A layout prints in one spelling") {
  CHECK(to_string(parse_layout("b@( y , x )  a|reduced(w,v)| unreduced(u)")) ==
        "b@(y,x) a | unreduced(u) | reduced(v,w)");
  CHECK(to_string(parse_layout("|reduced(x)")) == " | reduced(x)");
  CHECK(to_string(parse_layout("a_name_of_24_characters_@x")) == "a_name_of_24_characters_@x");
}

TEST_CASE("Text that is no layout is refused with the cause") {
  const auto [text, cause] = GENERATE(table<const char*, const char*>({{"a@", "a name is missing"},
                                                                       {"a,b", "a name is missing"},
                                                                       {"1a", "a name is missing"},
                                                                       {"a@(x", "not closed"},
                                                                       {"a@()", "a name is missing"},
                                                                       {"a | summed(x)", "only marks"},
                                                                       {"a | reduced", "only marks"},
                                                                       {"a | reduced(x) b", "only marks"},
                                                                       {"a | reduced(x) | reduced(y)", "twice"},
                                                                       {"a_name_of_25_characters__", "24 characters"},
                                                                       {"a b c d e f g h i", "at most 8"},
                                                                       {"a@(p,q,r,s,t) b@(u,v,w,x)", "at most 8"},
                                                                       {"a a", "two dimensions would be called 'a'"},
                                                                       {"a@x | reduced(x)", "axis_used_twice"}}));
  CHECK_THROWS_WITH(parse_layout(text), says(cause) && says(text));
}

TEST_CASE("Any text is refused, or is a layout that reads back from its spelling") {
  const std::vector<std::string> pieces{
      "a", "b", " ", " ", "@", "@x", "@y", "(", ")", ",", "|", "| reduced(", "| unreduced(", "z)", {'\0'}};
  std::mt19937 engine(1);
  int accepted = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::string text;
    for (auto count = engine() % 9; count > 0; --count) text += pieces[engine() % pieces.size()];
    const Verdict verdict = try_parse_layout(text);
    if (!verdict) continue;
    ++accepted;
    REQUIRE(parse_layout(to_string(verdict.layout)) == verdict.layout);
  }
  CHECK(accepted > 2000);
}

TEST_CASE("A reshard takes the cheap route") {
  CHECK(route("a@x b", "a@x b | reduced(y)").empty());
  CHECK(route("a b", "a@x b@y") == "local");
  CHECK(route("a@x b", "a b | unreduced(x)") == "local");
  CHECK(route("a@(x,y) b", "a@x b") == "all-gather(y)");
  CHECK(route("a@x b@y", "a b") == "all-gather(x,y)");
  CHECK(route("a@x b", "a b@x") == "all-to-all(x)");
  CHECK(route("a@(x,y)", "a@(y,x)") == "all-to-all(x,y)");
  CHECK(route("a@x", "a@y") == "all-to-all(x)");
  CHECK(route("a | unreduced(x)", "a") == "all-reduce(x)");
  CHECK(route("a@y | unreduced(x)", "a@(y,x)") == "reduce-scatter(x)");
  CHECK(route("a | unreduced(x,y)", "a@x | unreduced(y)") == "reduce-scatter(x)");
  CHECK(route("a b | unreduced(x,y)", "a@z b@x") == "local reduce-scatter(x) all-reduce(y)");
  CHECK(route("a@x | unreduced(y)", "a@y") == "all-to-all(x,y)");
}

TEST_CASE("A norm's scale is realigned with its marks") {
  const auto realigned = [](std::string_view x, std::string_view scale) {
    return to_string(rules::realigned_scale(parse_layout(x), parse_layout(scale)));
  };
  CHECK(realigned("b@data h@tensor d", "d@tensor | reduced(data)") == "d | reduced(data,tensor)");
  CHECK(realigned("b@data d@tensor", "d@tensor | reduced(data)") == "d@tensor | reduced(data)");
  CHECK(realigned("b@data d@tensor", "d | reduced(data,tensor)") == "d@tensor | reduced(data)");
}

TEST_CASE("Operands of the wrong form are refused with the form that they need") {
  const auto of = [](std::string_view text) { return parse_layout(text); };
  const Layout rows = of("rows@x embed"), choices = of("token@x choice"), experts = of("experts@x");
  const std::pair<Verdict, const char*> cases[] = {
      {rules::split(of("a b"), "a", {}), "needs a part"},
      {rules::split_heads(of("a"), "a", {"h"}), "needs two parts"},
      {rules::merge(of("a b c"), {"a", "c"}, "n"), "does not directly follow"},
      {rules::add(of("a"), of("b")), "expand_like"},
      {rules::where(of("a"), of("b"), of("")), "expand_like"},
      {rules::where(of("a | unreduced(x)"), of("a"), of("a")), "Finish the sum"},
      {rules::where(of("a"), of("a | unreduced(x)"), of("")), "only one operand is a pending sum"},
      {rules::expand(of("a b"), "a"), "already has 'a'"},
      {rules::expand_like(of("a b c d e"), of("f g h i")), "at most 8"},
      {rules::expand_like(of("a@x"), of("b@x")), "would be on both"},
      {rules::layer_norm(of("a b"), of("b"), of("a b"), "b"), "a scale or a bias"},
      {rules::attention(of("l h d"), of("s g d"), of("s g d")), "four dimensions"},
      {rules::attention(of("b l h d"), of("b s g e"), of("b s g e")), "queries have another name"},
      {rules::attention(of("b l h d"), of("b s g d"), of("b t g d")), "values have another name"},
      {rules::lookup(of("vocab"), of("b l")), "the table must have two dimensions"},
      {rules::cross_entropy(of("b l embed"), of("vocab width"), of("b l")), "then that width"},
      {rules::take_along(of("token options"), of("other choice")), "apart from the last"},
      {rules::plan_dispatch(choices, of("experts more")), "one dimension without marks"},
      {rules::combine(of("rows embed"), choices, choices, experts), "'rows'"},
      {rules::gmm(of("rows embed"), of("experts@x embed mlp"), experts), "Dispatch the rows first"},
      {rules::gmm(rows, of("embed experts@x mlp"), experts), "the groups' dimension"},
      {rules::causal_convolution(of("b l c"), of("taps c")), "and then taps"},
      {rules::delta_rule(of("b l h d"), of("b l h d"), of("b l h d"), of("b l h"), of("b l h")), "members"}};
  for (const auto& [verdict, reason] : cases) {
    CAPTURE(reason);
    REQUIRE(!verdict);
    CHECK_THAT(std::string(detail::describe("it", {}, verdict).view()), says(reason));
  }
}

TEST_CASE("Rules apply in order, all or nothing, with fallbacks") {
  const auto placed = [](std::string_view table, const Names& names) { return to_string(place(table, names).layout); };
  CHECK(placed("heads@t head_dim@t", {"head_dim", "heads"}) == "head_dim heads@t");
  CHECK(placed("a@x b@(y,x) b@z", {"a", "b"}) == "a@x b@z");
  CHECK(place("a@x b", {"a"}).fault == Fault::invalid_layout);
}

TEST_CASE("Entries that are prepended to a table come first, and the table's own still apply") {
  constexpr std::string_view table = prepended<"own@(tensor,fsdp) vocab@data", DefaultRules::stored>;
  CHECK(to_string(place(table, {"experts", "mlp", "own"}).layout) == "experts@expert mlp own@(tensor,fsdp)");
  CHECK(to_string(place(table, {"vocab", "mlp"}).layout) == "vocab@data mlp@tensor");
}
