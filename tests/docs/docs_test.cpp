// The manual against the product: what the tutorial prints, and the refusals that its pages show.

#include <string>

#include "docs/page.hpp"
#include "support/catch.hpp"
#include "support/program.hpp"

using namespace tessera::test;

namespace {

/// What the compiler says of these lines, after `<tessera/tensor.hpp>`.
std::string diagnose(const Words& lines) {
  std::string source =
      "#include <tessera/pipeline/boundary.hpp>\n#include <tessera/tensor.hpp>\nusing namespace tessera;\n";
  for (const std::string& line : lines) source += line + '\n';
  const ScratchFolder folder;
  const Words command{TESSERA_COMPILER, "-std=c++20", "-I../include", "-fsyntax-only", folder.write("a.cpp", source)};
  return Process(command).wait().err;
}

Words errors_in(const std::string& diagnosis) {
  Words errors = split(diagnosis, "\n");
  std::erase_if(errors, [](const std::string& line) { return line.find(" error:") == std::string::npos; });
  return errors;
}

}  // namespace

TEST_CASE("The tutorial prints what its page shows") {
  const ScratchFolder folder;
  const Outcome outcome = Process({"sh", "-c", R"(cd "$0" && exec "$1")", folder.path(), TESSERA_TUTORIAL}).wait();
  INFO(outcome.out << outcome.err);
  REQUIRE(outcome.status == 0);
  const Words shown = Page("../docs/tutorial.md").fenced.at("text") + Words{""};
  const Words printed = split(outcome.out, "\n");
  REQUIRE(shown.size() == printed.size());
  for (std::size_t i = 0; i < shown.size(); ++i) {
    INFO("the page has: " << shown[i]);
    CHECK(alike(shown[i], printed[i]));
  }
}

TEST_CASE("The tutorial's mistake is refused in the words that its page quotes") {
  const Page page("../docs/tutorial.md");
  const std::string diagnosis = diagnose(page.fenced.at("cpp refused"));
  INFO(diagnosis);
  REQUIRE(errors_in(diagnosis).size() == 1);
  CHECK_THAT(diagnosis, says("axis_used_twice: "));
#ifndef __clang__
  for (const std::string& line : page.fenced.at("text compiler"))
    CHECK_THAT(replaced(diagnosis, "\\'", "'"), says(line));
#endif
}

TEST_CASE("The examples of operations compile") {
  const Page page("../docs/operations.md");
  Words source{"#include <cmath>", "#include <tessera/parameter/parameter.hpp>"};
  source.insert(source.end(), page.fenced.at("cpp").begin(), page.fenced.at("cpp").end());
  CHECK(diagnose(source).empty());
}

TEST_CASE("The README quotes the compiler on the QK-norm example") {
  const Words command{TESSERA_COMPILER, "-std=c++20", "-I../include",
                      "-fsyntax-only",  "-DBROKEN",   "../examples/qk_norm.cpp"};
  const std::string diagnosis = Process(command).wait().err;
  INFO(diagnosis);
  REQUIRE(errors_in(diagnosis).size() == 1);
  CHECK_THAT(diagnosis, says("axis_used_twice: "));
#ifndef __clang__
  const Page page("../README.md");
  for (const std::string& line : page.fenced.at("text compiler"))
    CHECK_THAT(diagnosis, says(replaced(replaced(line, "... ", ""), " ...", "")));
#endif
}

TEST_CASE("Each example in the table of errors is refused as its row says, and each remedy compiles") {
  const auto as_function = [](const std::string& name, const std::string& cell) {
    const std::string expression = replaced(split(cell, "`").at(1), "\\|", "|");
    return "void " + name + "() { " + replaced(replaced(expression, "[", "given<\""), "]", "\">()") + "; }";
  };
  Words kinds;
  Words source{"template <Text Spelling> ShardedTensor<float, P<Spelling>> given();",
               "extern Boundary<float, P<\"m\">> cut;"};
  const std::string table = split(split(read_bytes("../docs/layouts.md"), "| example | remedy |\n").at(1), "\n\n")[0];
  for (const std::string& row : split(table, "\n")) {
    if (row.starts_with("|---")) continue;
    const Words cells = split(row, " | ");
    kinds.push_back(split(cells[0], "`").at(1));
    source.push_back(as_function("refused_" + kinds.back(), cells.at(2)));
    source.push_back(as_function("cured_" + kinds.back(), cells.at(3)));
  }
  const std::string asserts = read_bytes("../include/tessera/layout/refusal.hpp");
  CHECK(kinds.size() == split(asserts, "static_assert(!is_kind(").size() - 1);

  const std::string diagnosis = diagnose(source);
  INFO(diagnosis);
  const Words errors = errors_in(diagnosis);
  REQUIRE(errors.size() == kinds.size());
  for (std::size_t i = 0; i < kinds.size(); ++i) CHECK_THAT(errors[i], says(kinds[i] + ": "));
}
