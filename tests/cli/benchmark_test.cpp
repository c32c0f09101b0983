// `tessera-bench` on a user's shapes. What it counts is checked, and never the time.

#include <cmath>
#include <sstream>

#include "result_of.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

/// Each line that a benchmark prints.
std::vector<Json> lines_of(const Words& command) {
  const Outcome outcome = Process(command + Words{"--json"}).wait();
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  std::vector<Json> lines;
  std::istringstream text(outcome.out);
  for (std::string line; std::getline(text, line);) lines.push_back(Json::parse(line, "a result"));
  return lines;
}

std::vector<Json> measured(const Words& arguments) { return lines_of(Words{TESSERA_BENCHMARK} + arguments); }

bool nearly_equal(double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(b); }

}  // namespace

TEST_CASE("A benchmark's rates agree with its time and its shapes") {
  const Json step = measured({"step", "qwen3-moe-tiny", "--set", "num_hidden_layers=1", "--mesh", "expert=2",
                              "--threads", "4", "--batch", "2", "--seq", "16", "--rounds", "1"})
                        .at(0);
  CHECK(nearly_equal(number(at(step, "tokens_per_s_per_rank")) * number(at(step, "seconds")), 16));
  CHECK(number(at(step, "threads_per_rank")) == 2);
  CHECK(number(at(step, "array_mib_per_rank")) > 0);
  CHECK(number(at(step, "share_of_peak")) > 0);

  for (const char* weights : {"fp8", "bfloat16", "float32"}) {
    const Json product =
        measured({"product", "-m", "3", "-n", "70", "-k", "130", "--groups", "2", "--peak", "50", "--weights", weights})
            .at(0);
    CHECK(nearly_equal(number(at(product, "share_of_peak")) * 50e9 * number(at(product, "seconds")),
                       2 * 2 * 3 * 70 * 130));
  }

  std::vector<double> sent;
  for (const Json& line : measured({"collectives", "--mesh", "data=3", "--bytes", "1200"}))
    sent.push_back(number(at(line, "bytes_sent")));
  CHECK(sent == std::vector<double>{1600, 800, 800, 800});

  const Json dispatch =
      measured({"dispatch", "--mesh", "expert=3", "--tokens", "5", "--width", "8", "--experts", "6", "--top-k", "2"})
          .at(0);
  CHECK(std::round(number(at(dispatch, "tokens_per_s_per_rank")) * number(at(dispatch, "seconds"))) == 5);
}

TEST_CASE("A paced benchmark reports each round") {
  std::vector<std::string> names;
  for (const Json& line : lines_of({"sh", "-c", R"(printf '\n\n' | "$0" "$@")", TESSERA_BENCHMARK, "product", "-m", "2",
                                    "-n", "8", "-k", "8", "--peak", "1", "--rounds", "2", "--paced"}))
    names.push_back(at(line, "name").text);
  CHECK(names == Words{"warm-up", "round", "round", "gemm"});
}

TEST_CASE("A benchmark names what it cannot measure") {
  const std::pair<Words, const char*> cases[] = {
      {{"product", "--peak", "nan"}, "above 0"},
      {{"product", "-m", "1", "-n", "8", "-k", "8", "--paced"}, "the input ended"},
      {{"dispatch", "--mesh", "data=2"}, "only the axis 'expert'"},
      {{"collectives"}, "several ranks"},
      {{"collectives", "--mesh", "data=2", "--bytes", "9223372036854775807"}, "out of memory"}};
  for (const auto& [arguments, cause] : cases) {
    const Outcome outcome = Process(Words{TESSERA_BENCHMARK} + arguments).wait();
    CHECK(outcome.status == (cause == std::string("out of memory") ? 1 : 2));
    CHECK_THAT(outcome.err, says(cause));
  }
}
