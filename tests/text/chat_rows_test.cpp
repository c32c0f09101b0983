// What a row says is taught or refused, and never dropped.

#include <fmt/format.h>

#include <algorithm>

#include "io/refusal.hpp"
#include "rows_of.hpp"
#include "shown_chat.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/data/token_data.hpp"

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

TEST_CASE("A reply that is marked so is not scored") {
  const ChatFormat format = format_with("{{ m.content }}");
  for (const std::string mark : {R"("weight": 0)", R"("weight": 0.0)", R"("weight": false)", R"("train": false)",
                                 R"("train": "False")", R"("weight": "0.0")", R"("train": "no")"}) {
    CHECK(taught(format, answer_row(R"("content": "a", )" + mark)) == "user:q;A:a<|im_end|>");
  }
  CHECK(taught(format, answer_row(R"("content": "a", "weight": 1.0, "train": true)")) == "user:q;A:«a<|im_end|>»");
}

TEST_CASE("A row that is switched off is passed over and not counted, and other weights are refused") {
  const ScratchFolder folder;
  const auto open = [&](const std::string& rows) {
    return TokenData::open(folder.write("a.csv", "prompt,completion,Weight\n" + rows), with_tokenizer());
  };
  const TokenData data = open("q,bad,0.0\nq,a,1.0\nq,bad,False\nq,bad, 0\nq,bad,no\nq,,0\nq,b,\n");
  CHECK(everything(data) == everything(open("q,a,1\nq,b,1\n")));
  CHECK(data.counts().without_reply.count == 0);
  CHECK_THAT(refusal([&] { open("q,a,0\n"); }), says("switches them off"));
  CHECK_THAT(refusal([&] { open("q,a,0.5\n"); }), says("line 2") && says("\"weight\" is \"0.5\""));
  const auto refused = [&](const std::string& row) {
    return refusal([&] { TokenData::open(folder.write("a.jsonl", row), with_tokenizer()); });
  };
  CHECK_THAT(refused(answer_row(R"("content": "a")", R"("train": [0], )")), says("\"train\" is [0]"));
  CHECK_THAT(refused(answer_row(R"("content": "a", "train": false)")), says("makes context"));
  CHECK_THAT(refused(R"({"text": "a", "weight": "0.0"})"), says("switches them off"));
}

TEST_CASE("A last reply that only speaks of the closing tag is taught as it is") {
  const ChatFormat format =
      format_with("</think>{{ m.content.split('</think>') | last }}", "A:{{ '<think>' if thinking else '</think>' }}");
  const auto row = [](const std::string& text) { return answer_row("\"content\": " + Json::string(text).dump()); };
  for (const std::string text :
       {"Use `<think>` and `</think>` tags.", "Close it with </think> always.", "It is \"</think>\".", "(</think>)",
        "As in <think>this</think>.", "```\n</think>\n```", "</think> closes it.", "“</think>”"}) {
    for (const ChatOptions& options : {ChatOptions{}, ChatOptions{.thinking = false}})
      CHECK(taught(format, row(text), options) == "user:q;A:</think>«" + text + "<|im_end|>»");
  }
  for (const std::string text : {"why.</think>a", "say \"a\"</think>\na", "```\nb\n```\n</think>\na"})
    CHECK(taught(format, row(text)) == "user:q;A:<think>«" + text + "<|im_end|>»");
}

TEST_CASE("A column of reasoning is the last reply's") {
  const ChatFormat format = format_with("{{ m.content }}");
  const std::string column = R"("reasoning": "why", )", answer = R"("content": "a")";
  for (const std::string& row :
       {answer_row(answer, column), answer_row(answer + R"(, "thinking": "why")", column),
        answer_row(answer, column + R"("thinking": "high", )"),
        answer_row(R"("content": "<think>\nwhy\n</think>\n\na")", column),
        answer_row(column + R"("content": "<think>\nwhy\n</think>\n\na")"),
        "{" + column + R"("prompt": "q", "completion": [{"role": "assistant", "content": "a"}]})"})
    CHECK(taught(format, row) == "user:q;A:«<think>\nwhy\n</think>\n\na<|im_end|>»");
  for (const std::string value : {R"("High")", R"("none")", R"("off")", R"("1.0")", "true", "2", "[]"})
    CHECK(taught(format, answer_row(answer, "\"reasoning\": " + value + ", ")) == "user:q;A:«a<|im_end|>»");
  const auto refused = [&](const std::string& row) { return refusal([&] { taught(format, row); }); };
  CHECK_THAT(refused(answer_row(answer, column + R"("thinking": "so", )")), says("another reasoning"));
  CHECK_THAT(refused(answer_row(answer, R"("reasoning": ["b", "c"], )")), says("not a string"));
  for (const char* other : {R"("content": "a", "thinking": "so")", R"("content": "<think>so</think>a")"})
    CHECK_THAT(refused(answer_row(other, column)), says("differs from its last reply's reasoning"));
}

constexpr const char* written_calls =
    "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}";

TEST_CASE("Columns of calls and documents, and a call's arguments, are taught or refused") {
  const ChatFormat format = format_with(std::string("{{ m.content }}") + written_calls);
  const auto refused = [&](const std::string& row) { return refusal([&] { taught(format, row); }); };
  const std::string answer = R"("content": "a")", wanted = R"(user:q;A:«af{"k": 1}<|im_end|>»)";
  for (const std::string key : {"arguments", "args", "input"}) {
    const std::string call = R"("tool_calls": [{"name": "f", "id": "1", ")" + key + R"(": {"k": 1}}], )";
    CHECK(taught(format, answer_row(call + answer)) == wanted);
    CHECK(taught(format, answer_row(call + answer, call)) == wanted);
    CHECK(taught(format, "{" + call + R"("prompt": "q", "completion": "a"})") == wanted);
    CHECK_THAT(refused(answer_row(R"("tool_calls": [{"name": "g"}])", call)), says("not clear whose"));
  }
  CHECK(taught(format, answer_row(R"("tool_calls": [{"name": "f", "index": 0, "args": null}])")) ==
        "user:q;A:«f{}<|im_end|>»");
  for (const std::string call : {R"({"name": "f", "with": {"k": 1}})", R"({"function": {"name": "f"}, "with": 1})"})
    CHECK_THAT(refused(answer_row("\"tool_calls\": [" + call + "]")), says(R"(has "with" but no "arguments")"));

  const ChatFormat reading = format_with("{{ m.content }}", "A:", "{{ documents[0].text if documents }};");
  for (const char* column : {R"("documents": [{"text": "d"}], )", R"("documents": "[{\"text\": \"d\"}]", )",
                             R"("chat_template_kwargs": {"documents": [{"text": "d"}]}, )"}) {
    CHECK(taught(reading, answer_row(answer, column)) == "d;user:q;A:«a<|im_end|>»");
    CHECK_THAT(refused(answer_row(answer, column)), says("leaves out the row's \"documents\""));
  }
  CHECK_THAT(refused(answer_row(answer, R"("documents": "d", )")), says("not a list"));
  for (const std::string column : {R"("documents": [{"text": "d"}])", R"("tool_calls": [{"name": "f"}])"})
    CHECK(!detail::read_json_row(Json::parse("{" + column + R"(, "prompt": "q", "completion": "a"})", ""), "").text);
}

TEST_CASE("A tool's result that is a list stays JSON, unless it is only parts of text") {
  const ChatFormat format = format_with("{{ m.content }}");
  const auto with_result = [&](const std::string& result) {
    return taught(format, R"({"completion": "a", "prompt": [{"role": "tool", "content": )" + result + "}]}");
  };
  for (const std::string result : {"[]", R"([{"text": "b", "url": "u"}])", R"([{"type": "text", "text": "b"}, 1])",
                                   R"([{"type": "text", "text": "b", "url": "u"}])"})
    CHECK(with_result(result) == "tool:" + result + ";A:«a<|im_end|>»");
  CHECK(with_result(R"([{"type": "text", "text": "b", "url": null}, {"type": "text", "text": "c"}])") ==
        "tool:bc;A:«a<|im_end|>»");
}

TEST_CASE("The reasoning of a reply with calls comes before them, in the template's form if it has one") {
  const std::string calls = written_calls;
  const ChatFormat no_place = format_with(calls + "{{ m.content if not m.tool_calls }}"),
                   own_place = format_with("{{ '(' + m.reasoning + ')' if m.reasoning and m.tool_calls }}" + calls +
                                           "{{ m.content }}");
  for (const char* members : {R"("reasoning": "why")", R"("content": "<think>\nwhy\n</think>\n\n")"}) {
    const std::string row =
        fmt::format(R"({{"prompt": "q", "completion": [{0}, {1}, {0}, {1}, {0}]}})",
                    fmt::format(R"({{"role": "assistant", "tool_calls": [{{"name": "f"}}], {}}})", members),
                    R"({"role": "tool", "content": "r"})");
    const auto thrice = [](const char* reply) { return fmt::format("user:q;{0}tool:r;{0}tool:r;{0}", reply); };
    CHECK(taught(no_place, row) == thrice("A:«<think>\nwhy\n</think>\n\nf{}<|im_end|>»"));
    CHECK(taught(own_place, row) == thrice("A:«(why)f{}<|im_end|>»"));
  }
}

TEST_CASE("A reply that has only calls gets no empty turn after them") {
  const ChatFormat format = format_with(std::string(written_calls) +
                                        "{{ '<|im_end|>A:' if m.tool_calls and m.content is not none }}"
                                        "{{ m.content or '' }}");
  CHECK(taught(format, answer_row(R"("content": null, "tool_calls": [{"name": "f"}])")) == "user:q;A:«f{}<|im_end|>»");
}

TEST_CASE("What cannot be taught is refused with the cause") {
  const std::string call = R"("tool_calls": [{"name": "f", "arguments": {"k": 1}}])";
  const std::string calls = written_calls;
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
