// What the compiler makes of the public headers.

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "support/catch.hpp"
#include "support/program.hpp"

using namespace tessera::test;
namespace fs = std::filesystem;

namespace {

Outcome compile(const Words& arguments) {
  return Process(Words{TESSERA_COMPILER, "-std=c++20", "-I../include", "-fsyntax-only"} + arguments).wait();
}

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void check_one_short_error(const Outcome& outcome, const std::string& kind) {
  INFO(outcome.err);
  CHECK(outcome.status != 0);
  CHECK(occurrences(outcome.err, ": error:") == 1);
  CHECK(occurrences(outcome.err, "\n") <= 25);
  CHECK_THAT(outcome.err, says(kind + ": "));
}

std::vector<std::string> includes_of(const fs::path& file) {
  std::vector<std::string> found;
  std::istringstream text(read_bytes(file));
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with("#include ")) found.push_back(line.substr(10, line.find_first_of("\">", 10) - 10));
  }
  return found;
}

/// A folder's place among the layers. What is not a layer comes after them all.
std::size_t layer_of(std::string path) {
  const Words layers{"layout", "runtime", "tensor", "quant", "nn", "io", "models", "train", "plan"};
  if (path.starts_with("tessera/")) path.erase(0, 8);
  const std::string folder = path.substr(0, path.find('/'));
  const Words with_runtime{"cpu", "cuda", "comm", "mpi.hpp", "cuda.hpp"};
  return std::ranges::find(layers, std::ranges::count(with_runtime, folder) > 0 ? "runtime" : folder) - layers.begin();
}

}  // namespace

TEST_CASE("The QK-norm case is refused with why and what to do") {
  const Outcome outcome = compile({"-DBROKEN", "../examples/qk_norm.cpp"});
  check_one_short_error(outcome, "axis_used_twice");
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
      {"mismatched_reduced", R"x(given<"m | reduced(x)">() * given<"m">())x"},
      {"mismatched_unreduced", R"x(given<"m | unreduced(x)">() - given<"m">())x"},
      {"unreduced_operand", R"x(given<"m | unreduced(x)">() + 1.0F)x"},
      {"ambiguous_contraction", R"(einsum<"m n">(given<"m k@x">(), given<"k@x n">()))"},
      {"bad_unreduced_output", R"x(sum<P<"m | unreduced(y)">>(given<"m k@x">()))x"},
      {"bad_permutation", R"(transpose<"k">(given<"m k">()))"},
      {"unshardable_reshape", R"(merge<"m k", "n">(given<"m k@x">()))"},
      {"hidden_communication", R"(attention(given<"b l h d">(), given<"b s@x g d">(), given<"b s@x g d">()))"},
  }));
  const ScratchFolder folder;
  const std::string source =
      "#include <tessera/tensor.hpp>\nusing namespace tessera;\n"
      "template <Text Spelling> ShardedTensor<float, P<Spelling>> given();\n"
      "ShardedTensor<float, P<\"any\">> use() { return ";
  check_one_short_error(compile({folder.write("case.cpp", source + expression + "; }\n")}), kind);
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

TEST_CASE("A layer includes only those above it, and public layers no third party") {
  int checked = 0;
  for (const std::string root : {"../include/tessera", "../src"}) {
    for (const auto& entry : fs::recursive_directory_iterator(root)) {
      const std::string file = fs::relative(entry.path(), root);
      const bool is_source = file.ends_with("pp") || file.ends_with(".cu") || file.ends_with(".cuh");
      if (!is_source || layer_of(file) == layer_of("") || file == "mpi.hpp") continue;
      for (const std::string& included : includes_of(entry.path())) {
        INFO(root << "/" << file << " includes " << included);
        const bool is_ours = fs::exists("../include/" + included) || fs::exists("../src/" + included);
        const bool is_standard = included.find_first_of("./") == std::string::npos;
        CHECK((is_ours ? layer_of(included) <= layer_of(file) : is_standard || root == "../src"));
        ++checked;
      }
    }
  }
  CHECK(checked > 300);
}
