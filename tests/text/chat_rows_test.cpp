// What a row says is taught or refused, and never dropped.

#include <fmt/format.h>

#include <algorithm>

#include "io/refusal.hpp"
#include "shown_chat.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/io/token_data.hpp"

namespace tessera::test {
namespace {

/// A template that writes `reply` for the assistant, after `opening`.
ChatFormat format_with(const std::string& reply, const std::string& opening = "A:", const std::string& start = "") {
  return {start + "{% for m in messages %}{% if m.role == 'assistant' %}A:" + reply +
              "<|im_end|>{% else %}{{ m.role }}:{{ m.content }};{% endif %}{% endfor %}"
              "{% if add_generation_prompt %}" +
              opening + "{% endif %}",
          "t", small_tokenizer()};
}

/// A row in which the assistant answers "q" with these members.
std::string answer_row(const std::string& members, const std::string& columns = "") {
  return fmt::format(R"({{{}"messages": [{{"role": "user", "content": "q"}}, {{"role": "assistant", {}}}]}})", columns,
                     members);
}

std::string taught(const ChatFormat& format, const std::string& row, const ChatOptions& options = {}) {
  return shown(ids_of_row(format, row, options));
}

TEST_CASE("The last reply's reasoning is taught, however the row has it and whatever the template does with it") {
  const std::string cut = "{{ m.content.split('</think>') | last }}";
  const ChatFormat plain = format_with("{{ m.content }}"), cutting = format_with(cut, "A:{{ '<think>\\n' }}"),
                   switched = format_with("</think>" + cut, "A:{{ '<think>' if thinking else '</think>' }}"),
                   on_request = format_with("{{ '(' + m.thinking + ')' if enable_thinking and m.thinking }}" + cut);
  for (const char* members :
       {R"("content": "a", "reasoning_content": "why")", R"("content": "a", "reasoning": "why", "thinking": null)",
        R"("thinking": "why", "reasoning": "why", "content": "a")",
        R"("content": [{"type": "thinking", "thinking": "why"}, {"type": "text", "text": "a"}])"}) {
    const std::string row = answer_row(members);
    CHECK(taught(plain, row) == "user:q;A:«<think>\nwhy\n</think>\n\na<|im_end|>»");
    CHECK(taught(cutting, row) == "user:q;A:<think>\n«why\n</think>\n\na<|im_end|>»");
    CHECK(taught(switched, row) == "user:q;A:<think>«why</think>a<|im_end|>»");
    CHECK_THAT(taught(on_request, row), says("why)a<|im_end|>»"));
    CHECK_THAT(refusal([&] { taught(switched, row, {.thinking = false}); }),
               says("reasoning of message 2 with --no-think"));
  }
  for (const char* content : {R"("content": "<think>\nwhy\n</think> a")", R"("content": "why\n</think> a")"})
    CHECK(taught(cutting, answer_row(content)) == "user:q;A:<think>\n«why\n</think> a<|im_end|>»");
  CHECK(taught(cutting, R"({"prompt": "q", "completion": "a", "reasoning": "why"})") ==
        "user:q;A:<think>\n«why\n</think>\n\na<|im_end|>»");
  CHECK(taught(switched, answer_row(R"("content": "a")"), {.thinking = true}) == "user:q;A:</think>«a<|im_end|>»");
}

TEST_CASE("Thinking is set through the switch that the template has") {
  for (const std::string test : {"enable_thinking", "thinking", "thinking_mode == 'thinking'"}) {
    const ChatFormat format = format_with("{{ m.content }}", "{{ 'on' if " + test + " else 'off' }}");
    for (const bool on : {false, true}) {
      CHECK(small_tokenizer().decode(format.prompt({{"user", "q"}}, {.thinking = on})) ==
            (on ? "user:q;on" : "user:q;off"));
    }
  }
  const ChatFormat own_variable = format_with("{{ m.content }}", "A:", "{% if messages[1] %}{{ thinking }}{% endif %}");
  CHECK(taught(own_variable, answer_row(R"("content": "a")"), {.thinking = true}) == "user:q;A:«a<|im_end|>»");
}

TEST_CASE("A call is taught in the form that the template takes") {
  const std::string name = "{% for c in m.tool_calls or [] %}{{ c.type }} {{ c.function.name }} ";
  const char* const spellings[] = {
      R"("tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"k": "é"}}}])",
      R"("tool_calls": [{"id": null, "function": {"name": "f", "arguments": {"other": null, "k": "é"}}}])",
      R"("tool_calls": [{"function": {"name": "f", "arguments": "{\"k\": \"é\"}"}}], "function_call": null)",
      R"("tool_calls": "[{\"name\": \"f\", \"parameters\": {\"k\": \"é\"}}]")",
      R"("content": null, "tool_calls": [], "function_call": {"name": "f", "arguments": "{\"k\": \"é\"}"})"};
  for (const std::string arguments :
       {"{{ c.function.arguments | tojson }}", "{{ c.function.arguments }}", "{{ '' + c.function.arguments }}",
        R"({% for k, v in c.function.arguments | items %}{"{{ k }}": "{{ v }}"}{% endfor %})"}) {
    const std::string calls = name + arguments + "{% endfor %}";
    for (const ChatFormat& format :
         {format_with("{{ m.content }}" + calls),
          format_with("{% if m.content is none %}" + calls + "{% endif %}{{ m.content or '' }}")}) {
      for (const char* call : spellings)
        CHECK(taught(format, answer_row(call)) == R"(user:q;A:«function f {"k": "é"}<|im_end|>»)");
    }
  }
}

TEST_CASE("Nulls that pad tools go, and those that a schema provides for stay") {
  const ChatFormat format = format_with(
      "{{ m.content }}{{ m.tool_calls[0].function.arguments | tojson if m.tool_calls }}"
      "{{ m.tool_calls[0].function.name if m.tool_calls }}",
      "A:", "{{ tools[0].function.parameters | tojson if tools }}");
  const std::string function = R"([{"name": "f", "parameters": {"properties": {"a": {"type": ["string", "null"], )"
                               R"("default": null}, "b": {"type": "string", "default": null}, "c": null}}}])";
  CHECK(taught(
            format,
            answer_row(R"("function_call": {"name": "f", "arguments": {"a": null, "b": null, "c": null, "d": [null]}})",
                       R"("tools": null, "functions": )" + function + ", ")) ==
        R"({"properties": {"a": {"type": ["string", "null"], "default": null}, "b": {"type": "string"}}})"
        R"(user:q;A:«{"a": null, "d": [null]}f<|im_end|>»)");
}

TEST_CASE("A system column, a developer's message and a result that is JSON reach the template") {
  const ChatFormat format = format_with("{{ m.content }}");
  const std::string wanted = "system:s;user:q;A:«a<|im_end|>»";
  CHECK(taught(format, answer_row(R"("content": "a")", R"("system": "s", )")) == wanted);
  CHECK(taught(format, R"({"system": "s", "prompt": "q", "completion": "a"})") == wanted);
  const std::string developer =
      R"({"system": "s", "completion": "a", "prompt": [{"role": "developer", "content": "s"},)"
      R"( {"role": "user", "content": "q"}]})";
  CHECK(taught(format, developer) == wanted);
  CHECK(taught(format_with("{{ m.content }}", "A:", "{{ '!' if messages[0].role == 'developer' }}"), developer) ==
        "!developer:s;user:q;A:«a<|im_end|>»");
  CHECK(taught(format, R"({"prompt": [{"role": "function", "content": {"n": [1]}}], "completion": "a"})") ==
        R"(tool:{"n": [1]};A:«a<|im_end|>»)");
  const detail::JsonRow plain =
      detail::read_json_row(detail::Json::parse(R"({"system": "s", "prompt": "q", "completion": "a"})", "row"), "row");
  CHECK((plain.text == "s\n\nqa" && plain.prompt_bytes == 4U));
}

TEST_CASE("A system message that a template writes only in a prompt is kept") {
  const ChatFormat format(
      "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[{{ messages[0].content + '|' if "
      "loop.last "
      "and messages[0].role == 'system' }}{{ m.content }}]{% else %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}",
      "t", small_tokenizer());
  CHECK(shown(format.supervised(
            {{"system", "s"}, {"user", "q"}, {"assistant", "a"}, {"user", "r"}, {"assistant", "b"}})) ==
        "[q]«a<|im_end|>»[s|r]«b<|im_end|>»");
}

TEST_CASE("A reply or a row that is marked so is not scored") {
  const ChatFormat format = format_with("{{ m.content }}");
  for (const std::string mark :
       {R"("weight": 0)", R"("weight": 0.0)", R"("weight": false)", R"("train": false)", R"("train": "False")"}) {
    CHECK(taught(format, answer_row(R"("content": "a", )" + mark)) == "user:q;A:a<|im_end|>");
    CHECK(taught(format, answer_row(R"("content": "a")", mark + ", ")) == "user:q;A:a<|im_end|>");
  }
  CHECK(taught(format, answer_row(R"("content": "a", "weight": 1.0, "train": true)")) == "user:q;A:«a<|im_end|>»");
}

TEST_CASE("What cannot be taught is refused with the cause") {
  const std::string call = R"("tool_calls": [{"name": "f", "arguments": {"k": 1}}])";
  const std::string calls =
      "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}";
  const ChatFormat plain = format_with("{{ m.content }}"),
                   either = format_with(calls + "{{ m.content if not m.tool_calls }}");
  const auto refused = [](const ChatFormat& format, const std::string& row) {
    return refusal([&] { taught(format, row); });
  };
  CHECK_THAT(refused(plain, answer_row(call)), says("leaves out a message's tool_calls"));
  CHECK_THAT(refused(plain, answer_row(R"("content": "a")", R"("tools": [{"name": "f"}], )")),
             says("leaves out the row's \"tools\""));
  CHECK_THAT(refused(either, answer_row(R"("content": "a", )" + call)),
             says("content of message 2") && says("also has tool_calls"));
  CHECK_THAT(refused(either, answer_row(R"("function_call": {"name": "f", "arguments": "{oh"})")),
             says("\"arguments\": not valid JSON"));
  CHECK_THAT(refused(either, answer_row(R"("tool_calls": [{"arguments": {}}])")), says("has no \"name\""));
  CHECK_THAT(refused(format_with("{{ m.content[:2] }}"), answer_row(R"("content": "long")")),
             says("content of message 2"));
  CHECK_THAT(refused(plain, answer_row(R"("content": "a", "weight": 0.5)")), says("message 2: its \"weight\" is 0.5"));
  CHECK_THAT(refused(plain, answer_row(R"("content": "a", "reasoning": "b", "thinking": "c")")),
             says("another reasoning"));
  const ChatFormat no_system("{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}", "t",
                             small_tokenizer());
  CHECK_THAT(refused(no_system, answer_row(R"("content": "a")", R"("system": "s", )")),
             says("message 1, whose role is system"));
  CHECK_THAT(refusal([&] { no_system.prompt({{"system", "s"}, {"user", "q"}}); }), says("whose role is system"));
}

TEST_CASE("Text that a template has already written has its tokens, and one BOS") {
  const ScratchFolder folder;
  Json settings = Json::read("data/text/tokenizer.json");
  settings.set("post_processor", Json::parse(R"({"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [701]}},
      "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}]})",
                                             ""));
  folder.write("tokenizer_config.json", R"({"eos_token": "<|endoftext|>"})");
  const Tokenizer tokenizer = Tokenizer::read(folder.write("tokenizer.json", settings.dump()));
  const auto specials = [&](const std::string& name, const std::string& bytes, bool special_tokens) {
    const TextOptions text{.tokenizer = [&] { return Tokenizer(tokenizer); },
                           .chat = {.special_tokens = special_tokens}};
    const TokenBatch row =
        TokenData::open(folder.write(name, bytes), {.vocabulary = 708, .length = 40, .text = text}).batch(0, 1);
    Ids ids = row.targets;
    ids.insert(ids.begin(), row.inputs[0]);
    std::erase_if(ids, [](std::int32_t id) { return id < end_of_text; });
    return ids;
  };
  for (const bool asked : {false, true}) {
    CHECK(specials("a.jsonl", R"({"text": "<|im_start|>a<|im_end|>b"})", asked) ==
          Ids{turn_start, turn_end, end_of_text});
    CHECK(specials("a.jsonl", R"({"text": "a<|endoftext|>"})", asked) == Ids{turn_start, end_of_text});
  }
  CHECK(specials("a.jsonl", R"({"text": "a <|im_end|> b"})", false) == Ids{turn_start, end_of_text});
  CHECK(specials("a.txt", "<|im_start|>a", true) == Ids{turn_start});
}

}  // namespace
}  // namespace tessera::test
