// The manual against the product: its links, what the tutorial prints, and the refusals that its pages show.

#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>
#include <sstream>

#include "support/catch.hpp"
#include "support/program.hpp"

using namespace tessera::test;
namespace fs = std::filesystem;

namespace {

Words split(const std::string& text, const std::string& separator) {
  Words parts;
  for (std::size_t first = 0, end = 0; end != std::string::npos; first = end + separator.size()) {
    end = text.find(separator, first);
    parts.push_back(text.substr(first, end - first));
  }
  return parts;
}

std::string replaced(const std::string& text, const std::string& from, const std::string& to) {
  std::string result;
  for (const std::string& part : split(text, from)) result += part + to;
  return result.substr(0, result.size() - to.size());
}

/// A Markdown file's lines.
struct Page {
  Words prose;
  std::map<std::string, Words> fenced;  ///< By the words after the opening fence.

  explicit Page(const fs::path& file) {
    Words* lines = &prose;
    for (const std::string& line : split(read_bytes(file), "\n")) {
      if (line.starts_with("```")) {
        lines = lines == &prose ? &fenced[line.substr(3)] : &prose;
      } else {
        lines->push_back(line);
      }
    }
  }

  /// As GitHub makes them from the headings.
  std::set<std::string> anchors() const {
    std::set<std::string> found;
    for (const std::string& line : prose) {
      if (!line.starts_with('#')) continue;
      std::string anchor;
      for (const unsigned char c : line.substr(line.find(' ') + 1)) {
        if (std::isalnum(c) != 0 || c == '-' || c == '_') anchor += static_cast<char>(std::tolower(c));
        if (c == ' ') anchor += '-';
      }
      std::string unique = anchor;
      for (int repeat = 1; !found.insert(unique).second; ++repeat) unique = anchor + "-" + std::to_string(repeat);
    }
    return found;
  }

  /// The targets of its links and images.
  Words links() const {
    Words found;
    for (const std::string& line : prose) {
      const Words spans = split(line, "`");
      for (std::size_t outside_code = 0; outside_code < spans.size(); outside_code += 2) {
        const Words parts = split(spans[outside_code], "](");
        for (std::size_t i = 1; i < parts.size(); ++i) found.push_back(parts[i].substr(0, parts[i].find(')')));
      }
    }
    return found;
  }
};

/// Equal, except that numbers with a decimal point may differ a little, as losses do between processors.
bool alike(const std::string& shown, const std::string& printed) {
  const auto is_decimal = [](const std::string& word) {
    return word.find_first_not_of("0123456789.") == std::string::npos && word.find('.') < word.size() - 1 &&
           !word.empty() && word[0] != '.';
  };
  return std::ranges::equal(split(shown, " "), split(printed, " "), [&](const std::string& a, const std::string& b) {
    if (!is_decimal(a) || !is_decimal(b)) return a == b;
    return std::abs(std::stod(a) - std::stod(b)) <= 0.03 + 0.01 * std::stod(a);
  });
}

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

TEST_CASE("Every relative link of the manual leads to a file, and to a heading if it names one") {
  std::vector<fs::path> pages{"../README.md"};
  for (const auto& entry : fs::directory_iterator("../docs")) {
    if (entry.path().extension() == ".md") pages.push_back(entry.path());
  }
  int checked = 0;
  for (const fs::path& page : pages) {
    for (const std::string& link : Page(page).links()) {
      if (link.find("://") != std::string::npos) continue;
      INFO(page << " links to " << link);
      const Words parts = split(link, "#");
      const fs::path target = parts[0].empty() ? page : page.parent_path() / parts[0];
      CHECK((fs::exists(target) && (parts.size() == 1 || Page(target).anchors().contains(parts[1]))));
      ++checked;
    }
  }
  CHECK(checked > 100);
}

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
