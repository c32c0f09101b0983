// `tessera explain`, and through it the rules, against JAX's verdicts.

#include <algorithm>

#include "support/catch.hpp"
#include "support/program.hpp"
#include "support/reference_files.hpp"
#include "tessera/tensor/layout_error.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

std::string text_of(const Json& object, const std::string& key) { return object.find(key) ? at(object, key).text : ""; }

/// Whether the row lies where docs/layouts.md says that tessera and JAX differ.
bool differs_by_design(const Json& row) {
  const std::string op = text_of(row, "op"), error = text_of(row, "error");
  const Json& arguments = at(row, "args");
  const std::vector<Json>& operands = at(row, "in").items;
  const bool named = arguments.find("out_sharding") != nullptr;
  if (row.find("jax_limit") || row.find("compiles") || error == "mismatched_reduced" || error == "bad_unreduced_output")
    return true;
  if (op == "add" || op == "mul")
    return std::ranges::any_of(operands, [](const Json& x) { return x.text.starts_with(" |"); });
  if (op == "sum" && named && operands[0].text.find('|') != std::string::npos) return true;
  if (!error.empty()) return false;
  if (named) return text_of(row, "out") != text_of(arguments, "out_sharding");
  if (op != "split" && op != "merge") return false;
  const Layout parts = parse_layout(op == "split" ? text_of(row, "out") : operands[0].text);
  const std::vector<Json>& names = at(arguments, "parts").items;
  return std::any_of(names.begin() + 1, names.end(),
                     [&](const Json& name) { return !parts.axes_of(name.text.c_str()).empty(); });
}

}  // namespace

TEST_CASE("Layouts, gradients, refusals and the need to communicate are JAX's") {
  const Outcome outcome =
      run_program({"explain", "--mesh", "data=2,fsdp=2,tensor=2,expert=2", "--rows", "data/sharding.jsonl", "--json"});
  const std::vector<Json> rows = json_lines(read_bytes("data/sharding.jsonl")), answers = json_lines(outcome.out);
  REQUIRE(answers.size() == rows.size());
  int compared = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Json &row = rows[i], &answer = answers[i];
    if (differs_by_design(row)) continue;
    ++compared;
    INFO(row.dump() << "\n" << answer.dump());
    const bool jax_communicates = row.find("collectives") && !at(row, "collectives").items.empty();
    if (row.find("error")) {
      CHECK(answer.find("error"));
    } else if (jax_communicates && !at(row, "args").find("out_sharding") && text_of(row, "op") != "sum") {
      CHECK((answer.find("error") || at(answer, "collectives").items.empty()));
    } else {
      REQUIRE(answer.find("out"));
      CHECK(text_of(answer, "out") == text_of(row, "out"));
      CHECK((jax_communicates || at(answer, "collectives").items.empty()));
      if (row.find("cotangents")) CHECK(at(answer, "cotangents").dump() == at(row, "cotangents").dump());
    }
  }
  CHECK(compared > 1200);
}

TEST_CASE("A typed question gets an answer in words") {
  CHECK(run_program({"explain", "einsum", "b@data k@tensor", "k@tensor n", "--to", "b@data n@tensor"}).out ==
        "result:    [b@data n@tensor]\n"
        "gradient:  [b@data k@tensor] for [b@data k@tensor]\n"
        "gradient:  [k@tensor n] for [k@tensor n]\n"
        "forward:   reduce-scatter over tensor\n"
        "backward:  all-gather over tensor; all-reduce over data\n");
  CHECK_THAT(run_program({"explain", "mul", "heads@tensor d", "d@tensor"}).out, says("refused:   axis_used_twice"));
  CHECK_THAT(run_program({"explain", "max", "a@data b", "--over", "a"}).out, says("all-reduce over data"));
  CHECK_THAT(run_program({"explain", "layout", "a@data", "--mesh", "data=4", "--size", "a=6"}).out,
             says("indivisible"));
}

TEST_CASE("An incomplete question is bad input") {
  const ScratchFolder folder;
  const std::string rows =
      folder.write("rows", "\xEF\xBB\xBF{\"op\": \"exp\", \"in\": [\"a\"]}\r\n\r\n{\"op\": \"sum\", \"in\": [\"a\"]}");
  const auto [arguments, cause] =
      GENERATE(table<Words, const char*>({{{"einsm", "a", "a"}, "did you mean 'einsum'"},
                                          {{"add", "a"}, "takes 2 layouts"},
                                          {{"add", "a", "a", "--to", "a"}, "takes no --to"},
                                          {{"sum", "a", "--over", "a", "--to", "a"}, "beside --to"},
                                          {{"einsum", "a", "a"}, "needs 'out'"},
                                          {{"exp", "a", "--size", "a"}, "--size a"},
                                          {{"--rows"}, "line 3: explain: sum needs 'over'"}}));
  const Outcome outcome =
      run_program(Words{"explain"} + arguments + (arguments[0] == "--rows" ? Words{rows} : Words{}));
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, says(cause));
}
