// What the compiler makes of the public headers.

#include "support/catch.hpp"
#include "support/program.hpp"

using namespace tessera::test;

namespace {

Outcome compile(const Words& arguments) {
  return Process(Words{TESSERA_COMPILER, "-std=c++20", "-I../include", "-fsyntax-only"} + arguments).wait();
}

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void check_one_short_error(const Outcome& outcome, const std::string& words) {
  INFO(outcome.err);
  CHECK(outcome.status != 0);
  CHECK(occurrences(outcome.err, ": error:") == 1);
  CHECK(occurrences(outcome.err, "\n") <= 25);
  CHECK_THAT(outcome.err, says(words));
}

}  // namespace

TEST_CASE("The QK-norm case is refused with why and what to do") {
  const Outcome outcome = compile({"-DBROKEN", "../examples/qk_norm.cpp"});
  check_one_short_error(outcome, "axis_used_twice: ");
  CHECK_THAT(outcome.err, says("reshard an operand") && says("\"tensor\"") && says("\"heads\""));
#ifndef __clang__
  CHECK_THAT(outcome.err, says("mul of [batch@data length heads@tensor head_dim] and [head_dim@tensor]"));
#endif
}

TEST_CASE("Each kind of refusal is one short error") {
  const auto [kind, expression] = GENERATE(table<const char*, const char*>({
      {"invalid_layout", R"(reshard<P<"m@(x k">>(given<"m k">()))"},
      {"invalid_layout", R"(sum<"m@x">(given<"m@x k">()))"},
      {"axis_used_twice", R"(exp(reshard<P<"m@x k@x">>(given<"m k">())) + given<"k">())"},
      {"mismatched_dimensions", R"(einsum<"m n">(given<"m k">(), given<"j n">()))"},
      {"mismatched_sharding", R"(exp(given<"m@x">() + given<"m@y">()) * given<"m">())"},
      {"mismatched_sharding", R"(apply_elementwise(Own{}, given<"m@x">(), given<"m">()))"},
      {"mismatched_reduced", R"x(given<"m | reduced(x)">() * given<"m">())x"},
      {"mismatched_unreduced", R"x(given<"m | unreduced(x)">() - given<"m">())x"},
      {"unreduced_operand", R"x(given<"m | unreduced(x)">() + 1.0F)x"},
      {"ambiguous_contraction", R"(einsum<"m n">(given<"m k@x">(), given<"k@x n">()))"},
      {"bad_unreduced_output", R"x(sum<P<"m | unreduced(y)">>(given<"m k@x">()))x"},
      {"mismatched_dimensions", R"(where(given<"m">() < given<"k">(), given<"m">(), 0.0F))"},
      {"hidden_communication", R"(cumsum<"m">(given<"m@x">()))"},
      {"mismatched_boundary",
       R"(Boundary<float, P<"m@x">>(given<"m">().rank(), {2}).send(given<"m">(), 1), given<"any">())"},
      {"mismatched_boundary", R"x(Boundary<float, P<"m | unreduced(x)">>(given<"m">().rank(), {2}).receive(0))x"},
      {"bad_permutation", R"(transpose<"k">(given<"m k">()))"},
      {"unshardable_reshape", R"(merge<"m k", "n">(given<"m k@x">()))"},
      {"hidden_communication", R"(attention(given<"b l h d">(), given<"b s@x g d">(), given<"b s@x g d">()))"},
  }));
  const ScratchFolder folder;
  const std::string source =
      "#include <tessera/pipeline/boundary.hpp>\n#include <tessera/tensor.hpp>\nusing namespace tessera;\n"
      "template <Text Spelling> ShardedTensor<float, P<Spelling>> given();\n"
      "struct Own { void forward(Shard<const float>, Shard<const float>, Shard<float>) const; };\n"
      "ShardedTensor<float, P<\"any\">> use() { return ";
  check_one_short_error(compile({folder.write("case.cpp", source + expression + "; }\n")}), kind + std::string(": "));
}

TEST_CASE("An operand of the wrong kind or element type is one short error with the remedy") {
  constexpr const char *name_layout = "pass parameter.as<", *convert = "with cast<float>(x)";
  const auto [expression, remedy] = GENERATE_COPY(table<const char*, const char*>({
      {R"(exp(einsum<"m n">(x, w)))", name_layout},
      {R"(einsum<P<"m n">>(x, w, Recipe{}))", name_layout},
      {"w * x + x", name_layout},
      {"x * (1 + scale)", name_layout},
      {"x * exp(scale)", name_layout},
      {R"(layer_norm<"k">(x, scale, scale, 0.1F))", name_layout},
      {R"(einsum<"m n">(w.as<P<"n k">>(), x))", "swap the operands"},
      {"x * (x > 0)", convert},
      {"x + cast<bfloat16>(x)", convert},
      {"where((x > 0) < 0.5, x, 0)", convert},
      {"sqrt(x > 0)", convert},
      {"(x > 0) / 2", convert},
  }));
  const ScratchFolder folder;
  const std::string source =
      "#include <tessera/quant/product.hpp>\n#include <tessera/tensor.hpp>\nusing namespace tessera;\n"
      "using X = ShardedTensor<float, P<\"m k\">>;\n"
      "X use(const X& x, const Parameter<P<\"n k\">>& w, const Parameter<P<\"k\">>& scale) { return ";
  const Outcome outcome = compile({folder.write("case.cpp", source + expression + "; }\n")});
  CAPTURE(expression);
  check_one_short_error(outcome, remedy);
}

TEST_CASE("Each mistake in a custom_vjp is one error that says what to do") {
  const auto [forward, backward, input, words] = GENERATE(table<const char*, const char*, const char*, const char*>({
      {"(X x) { return x; }", "(X dy) { return reshard<P<\"m\">>(dy); }", "x", "mismatched_sharding: "},
      {"(X x) { return x; }", "(X dy) { return std::tuple{dy, dy}; }", "x", "one gradient for each real input"},
      {"(X x) { return saving(x, x); }", "(X dy) { return dy; }", "x", "backward takes what forward saved"},
      {"(X x) { return std::pair{x, x}; }", "(X dy) { return dy; }", "x", "forward returns a tensor"},
      {"(X x) { return x; }", "(X dy) { return dy; }", "x, x", "forward takes one tensor for each input"},
      {"(X x, float) { return x; }", "(X dy) { return dy; }", "x, 1.0F", "Capture other values"},
  }));
  const ScratchFolder folder;
  const std::string source =
      std::string(
          "#include <tessera/tensor.hpp>\nusing namespace tessera;\nusing X = ShardedTensor<float, P<\"m@x\">>;\n") +
      "X use(X x) { return custom_vjp([]" + forward + ", []" + backward + ")(" + input + "); }\n";
  const Outcome outcome = compile({folder.write("case.cpp", source)});
  INFO(outcome.err);
  CHECK(occurrences(outcome.err, ": error:") == 1);
  CHECK_THAT(outcome.err, says(words));
}

TEST_CASE("The headers compile without a warning, and each layer's alone") {
  const std::string header =
      GENERATE("layout/logical_rules.hpp", "runtime/launch.hpp", "tensor.hpp", "quant/product.hpp",
               "nn/self_attention.hpp", "io/weights.hpp", "train/passes.hpp", "tessera.hpp");
  const ScratchFolder folder;
  const Outcome outcome = compile(
      {"-Wall", "-Wextra", "-Wpedantic", "-Wshadow", folder.write("use.cpp", "#include <tessera/" + header + ">\n")});
  INFO(outcome.err);
  CHECK(outcome.status == 0);
  CHECK(outcome.err.empty());
}
