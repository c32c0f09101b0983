// Patterns for parameters' paths, against the standard library's ECMAScript expressions.

#include "nn/path_pattern.hpp"

#include <random>
#include <regex>
#include <string>
#include <vector>

#include "support/catch.hpp"

namespace tessera::test {
namespace {

using detail::PathPattern;

void require_as_ecmascript(const std::string& text, const std::vector<std::string>& paths) {
  const PathPattern pattern("test", text);
  const std::regex twin(text);
  for (const std::string& path : paths) {
    INFO(text << " on " << path);
    REQUIRE(pattern.matches(path) == std::regex_match(path, twin));
    REQUIRE(pattern.occurs_in(path) == std::regex_search(path, twin));
  }
}

TEST_CASE("Path patterns mean what they do in ECMAScript") {
  const std::vector<std::string> paths{"", "lm_head.weight", "model.layers.0.mlp.up_proj.weight",
                                       "model.layers.10.self_attn.o_proj", "a(?!b]|\xC3\xA9"};
  for (const char* text :
       {"", ".*", R"(model\.layers\.\d{1,2}\.(?:mlp|self_attn)\..*?)", "(?!.*o_proj).*", "^(?!.*(mlp|head))",
        R"(model\.layers\.(?!0\.)\d+\..*)", R"((?=.*layers)(?!.*\bmlp\b).+|lm_head.*)", R"(.*\.(?!weight$)\w+$)",
        "[^]*[t]", "[]|l.*", R"(lm\u005Fhead[\u002e]\x77eight)", "[[:alpha:](|]+(?=[_?])", R"(a\(\?[(?!]b\]\|..)"}) {
    require_as_ecmascript(text, paths);
  }

  for (const char* text : {"^((?!mlp).)*$", R"((?:(?!\.0\.).)+?weight)", R"(model\.(layers\.(?!0)\d+|norm)\..*)",
                           R"((\w+(?=\.)\.){2,3}\w+\..*)", R"((?!.*\.(?!weight)\w+$).*)"}) {
    require_as_ecmascript(text, paths);
  }

  const std::vector<std::string> parts{"a",     "b",      ".",       ".*",   "a+", "b?", "(a|bb)*",
                                       "(?!a)", "(?=.b)", "(?!b|$)", "[^a]", "|",  "^",  "$"};
  std::mt19937 engine(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::string text;
    for (int part = 0; part < 4; ++part) text += parts[engine() % parts.size()];
    require_as_ecmascript(text, {"", "a", "b", "ab", "bba", "abbab"});
    const std::vector<std::string> quantifiers{"", "*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"};
    const std::string nested = "(" + text + ")" + quantifiers[engine() % quantifiers.size()];
    require_as_ecmascript(nested + parts[engine() % parts.size()], {"", "a", "b", "ab", "bba", "abbab"});
  }
}

TEST_CASE("Path patterns never backtrack, and what cannot be matched so is refused") {
  CHECK_FALSE(PathPattern("test", "(.*)*(a+)+#").occurs_in(std::string(1'000'000, 'a')));
  CHECK_FALSE(PathPattern("test", "(a+)+(?!b)(a*)*#").matches(std::string(100, 'a')));
  CHECK(PathPattern("test", std::string(4096, 'a')).matches(std::string(4096, 'a')));
  CHECK_FALSE(PathPattern("test", "((((?!b)a*)+)*){999999}#").occurs_in(std::string(60, 'a')));
  CHECK_THROWS_WITH(PathPattern("test", std::string(300, '(') + std::string(300, ')')), says("256 deep"));
  for (const char* text : {R"((a)\1)", "(?!a", "a)(b", "[a", "(?=a)*", "((?=a).){2,1}", "\\", "\\u12"})
    CHECK_THROWS_WITH(PathPattern("test", text), says("is not a regular expression"));
}

}  // namespace
}  // namespace tessera::test
