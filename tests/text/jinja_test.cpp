#include "io/refusal.hpp"
#include "small_tokenizer.hpp"
#include "support/catch.hpp"
#include "text/jinja/syntax.hpp"

namespace tessera::test {
namespace {

namespace jinja = detail::jinja;

std::string rendered(const std::string& source) {
  const jinja::Entries variables{{"messages", jinja::Value::from(at(text_references(), "messages"))}};
  return std::string(jinja::render(jinja::parse(source, "t.jinja"), variables, "t.jinja").view());
}

TEST_CASE("Templates give what transformers' Jinja gives") {
  for (const Json& pair : at(text_references(), "templates").items)
    CHECK(rendered(pair.items[0].text) == pair.items[1].text);
}

TEST_CASE("Python's corners are rendered as Jinja renders them, and refused where it fails") {
  const Json references = Json::read("data/text/jinja.json");
  for (const Json& pair : references.items) {
    INFO(pair.items[0].text);
    if (pair.items[1]) {
      CHECK(rendered(pair.items[0].text) == pair.items[1].text);
    } else {
      CHECK_THAT(refusal([&] { rendered(pair.items[0].text); }), says("t.jinja: line 1"));
    }
  }
}

TEST_CASE("A template that is broken, unknown or endless is refused with its line") {
  const std::pair<std::string, const char*> cases[] = {
      {"a\n{% if 1 %}", "line 2: expected endif"},
      {"\n\n{{ 'a }}", "line 3: a string is not closed"},
      {"{% include 'x' %}", "not 'include'"},
      {"\n{{ 1 | wordwrap }}", "line 2: the filter 'wordwrap' is not implemented"},
      {"{{ [1] | tojson(skipkeys=true) }}", "arguments of 'tojson'"},
      {"{{ 'ß' | upper }}", "changing the case of 'ß'"},
      {"{{ {}.items }}", "a function cannot be written"},
      {"{% set g = [1] | select %}{{ g | list }}{{ g | list }}", "reading a generator twice"},
      {"{% set n = namespace(a=1) %}{% for i in [1, 2] if n.a %}{% set n.a = 0 %}{% endfor %}", "a loop's 'if'"},
      {"{{ a.b }}", "the undefined 'a' has no 'b'"},
      {"{{ 'a' + 1 }}", "a string is needed"},
      {"{{ 1 is prime }}", "the test 'prime' is not implemented"},
      {"{{ 'a'.zfill(3) }}", "'zfill' is not implemented"},
      {"{{ lipsum() }}", "the function 'lipsum' is not implemented"},
      {"{{ 1[1:] }}", "cannot be sliced"},
      {"{% set a, b = [1, 2, 3] %}", "3 values meet 2 names"},
      {"{% set a = {} %}{% set a.b = 1 %}", "only a namespace's member"},
      {"{{ 9223372036854775807 + 1 }}", "too large"},
      {"{{ 1 // 0 }}", "divided by 0"},
      {"{{ raise_exception('no ' ~ 'way') }}", "line 1: no way"},
      {"{{ " + std::string(500, '(') + "1 }}", "nested more than"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"},
      {"{{ range(9999999999) }}", "a list outgrows"},
      {"{% set s = namespace(t='ab') %}{% for i in range(99) %}{% set s.t = s.t + s.t %}{% endfor %}",
       "a value outgrows"},
      {"{% set s = namespace(t=[]) %}{% for i in range(99) %}{% set s.t = [s.t] %}{% endfor %}", "nested more than 64"},
      {"{% set t = 'a' * 999999 %}{% for i in range(9999) %}{% set u = t ~ i %}{% endfor %}", "takes too long"}};
  for (const auto& item : cases)
    CHECK_THAT(refusal([&] { rendered(item.first); }), says("t.jinja: ") && says(item.second));
}

}  // namespace
}  // namespace tessera::test
