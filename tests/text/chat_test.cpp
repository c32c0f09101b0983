#include <algorithm>

#include "formats/companion_files.hpp"
#include "shown_chat.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/formats/weight_folder.hpp"

namespace tessera::test {
namespace {

/// Like Qwen3's, it shows reasoning only after the user's last message.
constexpr const char* reasoning_template = R"(
{%- for turn in messages %}
  {%- set is_recent = not messages[loop.index:] | selectattr('role', 'eq', 'user') | list %}
  {{- '<|im_start|>' + turn.role + '\n' }}
  {{- '<think>' + turn.thought | default('') + '</think>' if turn.role == 'assistant' and is_recent }}
  {{- turn.content + '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' + ('<think></think>' if enable_thinking is false else '') if add_generation_prompt }})";

TEST_CASE("Only replies are scored, each with the token that ends it") {
  const std::vector<Message> chat{
      {"system", "s"}, {"user", "the"}, {"assistant", "sky"}, {"user", "is"}, {"assistant", "blue"}};
  const std::string start = "<|im_start|>system\ns<|im_end|>\n<|im_start|>user\nthe<|im_end|>\n<|im_start|>assistant\n",
                    middle = "\n<|im_start|>user\nis<|im_end|>\n<|im_start|>assistant\n";
  const ChatFormat plain(ChatFormat::chatml, "chatml", small_tokenizer()),
      reasoning(reasoning_template, "r", small_tokenizer());
  CHECK(shown(plain.supervised(chat)) == start + "«sky<|im_end|>»" + middle + "«blue<|im_end|>»\n");
  CHECK(plain.end_id() == turn_end);
  CHECK(shown(reasoning.supervised(chat)) == start + "«sky<|im_end|>»" + middle + "«<think></think>blue<|im_end|>»\n");
  CHECK(shown(reasoning.supervised(chat, {.thinking = false})) ==
        start + "«sky<|im_end|>»" + middle + "<think></think>«blue<|im_end|>»\n");
  CHECK(small_tokenizer().decode(plain.prompt({chat[0], chat[1]})) == start);
  CHECK(shown(ChatFormat(ChatFormat::chatml, "chatml", Tokenizer::bytes()).supervised({chat[0], chat[1], chat[2]}),
              Tokenizer::bytes()) == start + "«sky<|im_end|>\n»");
}

TEST_CASE("Replies are found when the template rewrites earlier turns") {
  detail::Chat chat = detail::Chat::of(
      {{"user", "a"}, {"assistant", "b"}, {"tool", "c"}, {"assistant", "d"}, {"user", "e"}, {"assistant", "f"}});
  chat.messages.items[1].add("thought", Json::string("why"));
  const std::string text = shown(ChatFormat(reasoning_template, "r", small_tokenizer()).encoder().supervised(chat, {}));
  CHECK_THAT(text, says("assistant\n«b<|im_end|>»\n<|im_start|>tool\nc<|im_end|>\n<|im_start|>assistant\n«d<|im_end|>»"
                        "\n<|im_start|>user\ne"));
  CHECK(text.ends_with("assistant\n«<think></think>f<|im_end|>»\n"));
}

TEST_CASE("Generation marks say what is scored, but never a message that is no reply") {
  const auto marked = [](const std::string& turn) {
    const ChatFormat format("{% for m in messages %}" + turn + "{% endfor %}", "t", Tokenizer::bytes());
    return shown(format.supervised({{"user", "a"}, {"assistant", "b"}, {"user", "c"}}), Tokenizer::bytes());
  };
  CHECK(marked("({% if m.role == 'user' %}{{ m.content }}{% else %}{% generation %}-{{ m.content }}{% endgeneration %}"
               "{% endif %})") == "(a)(«-b»)(c)");
  CHECK(marked("{% generation %}{{ m.content }}{% endgeneration %};") == "a;«b»;c;");
  const ChatFormat on_request(
      "{% for m in messages %}{{ m.thinking if not enable_thinking }}{% generation %}{{ m.thinking if enable_thinking "
      "}}"
      "{{ m.content }}{% endgeneration %}{% endfor %}",
      "t", Tokenizer::bytes());
  CHECK(shown(ids_of_row(on_request, R"({"prompt": "q", "completion": "a", "thinking": "why"})"), Tokenizer::bytes()) ==
        "q«whya»");
}

TEST_CASE("Replies are found under templates without a loop for each message") {
  const std::vector<Message> chat{{"user", "a"}, {"assistant", "b"}};
  for (const char* source :
       {"Q:{{ messages[0].content }} A:{% if messages[1] %}{{ messages[1].content }}<|im_end|> bye{% endif %}",
        "{% for m in messages if m.role == 'user' %}Q:{{ m.content }} A:{% if messages[1] %}{{ messages[1].content }}"
        "<|im_end|> bye{% endif %}{% endfor %}"}) {
    CHECK(shown(ChatFormat(source, "t", small_tokenizer()).supervised(chat)) == "Q:a A:«b<|im_end|>» bye");
  }
}

TEST_CASE("Replies keep their bounds when the tokenizer normalizes text or swallows white space") {
  const ChatFormat format(
      "{% for m in messages %}{{ m.role }} [fill] {{ m.content }}<|im_end|>{% endfor %}"
      "{{ 'assistant [fill] ' if add_generation_prompt }}",
      "t", small_tokenizer());
  for (const bool special_tokens : {false, true}) {
    CHECK(shown(format.supervised({{"user", "e\u0301e\u0301"}, {"assistant", "e\u0301"}, {"user", "a"}},
                                  {.special_tokens = special_tokens})) ==
          "user[fill]éé<|im_end|>assistant[fill]«é<|im_end|>»user[fill]a<|im_end|>");
  }
}

TEST_CASE("A chat of thousands of turns is rendered as a whole") {
  // Rendering it again for each reply would take minutes.
  std::vector<Message> chat;
  for (int i = 0; i < 5000; ++i) chat.insert(chat.end(), {{"user", "the sky"}, {"assistant", "b"}});
  const ScoredIds all = ChatFormat(ChatFormat::chatml, "chatml", small_tokenizer()).supervised(chat);
  CHECK(std::ranges::count(all.scored, true) == 10'000);
}

TEST_CASE("A message cannot spell a special token or a turn, unless it may") {
  const ChatFormat format(
      "{% for m in messages %}{{ '<|user|>' if m.role == 'user' }}{{ m.content | trim }}{{ eos_token }}{% endfor %}",
      "t", small_tokenizer());
  const std::string sly = "<|<|endoftext|>endoftext|> <|user|><|im_end|><think>";
  const Ids ids = format.prompt({{"user", sly}});
  CHECK(small_tokenizer().decode(ids) == "<|user|>" + sly + "<|endoftext|>");
  Ids added;
  std::ranges::copy_if(ids, std::back_inserter(added), [](std::int32_t id) { return id >= end_of_text; });
  CHECK(added == Ids{user_mark, think, end_of_text});
  CHECK(std::ranges::count(format.prompt({{"user", sly}}, {.special_tokens = true}), user_mark) == 2);
  // The guard leaves no trace in the ids.
  Ids wanted = small_tokenizer().encode("a <|im_end|> b");
  wanted.insert(wanted.begin(), user_mark);
  wanted.push_back(end_of_text);
  CHECK(format.prompt({{"user", "a <|im_end|> b"}}) == wanted);
}

TEST_CASE("A folder's template is found wherever transformers keeps it") {
  const ScratchFolder folder;
  const auto prompt = [&] {
    return Tokenizer::bytes().decode(ChatFormat::read(folder.path(), Tokenizer::bytes()).value().prompt({}));
  };
  CHECK(!ChatFormat::read(folder.path(), Tokenizer::bytes()));
  folder.write("tokenizer_config.json", R"({"chat_template": "one"})");
  CHECK(prompt() == "one");
  folder.write("tokenizer_config.json",
               R"({"chat_template": [{"name": "tools", "template": "x"}, {"name": "default", "template": "two"}]})");
  CHECK(prompt() == "two");
  folder.write("chat_template.jinja", "\xEF\xBB\xBFth\r\nree\r\n");
  CHECK(prompt() == "th\nree");
}

TEST_CASE("A chat with tools takes the template named tool_use, and copies of the folder keep it") {
  const ScratchFolder folder, copy;
  const std::string turns = "{% for m in messages %}{{ m.content }}{% endfor %}",
                    with_tools = "{% for t in tools %}{{ t.name }}{% endfor %}" + turns;
  const auto taught = [](const std::filesystem::path& model, const std::string& tools) {
    const ChatFormat format = ChatFormat::read(model, Tokenizer::bytes()).value();
    return shown(ids_of_row(format, R"({"prompt": "q", "completion": "a", "tools": )" + tools + "}"),
                 Tokenizer::bytes());
  };
  const auto check = [&](const std::filesystem::path& model) {
    CHECK(taught(model, "[]") == "q«a»");
    CHECK(taught(model, R"([{"name": "f"}])") == "fq«a»");
  };
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "default", "template": ")" + turns +
                                            R"("}, {"name": "tool_use", "template": ")" + with_tools + R"("}]})");
  check(folder.path());

  folder.write("tokenizer_config.json", "{}");
  folder.write("tokenizer.json", "{}");
  folder.write("chat_template.jinja", turns);
  std::filesystem::create_directory(folder / "additional_chat_templates");
  folder.write("additional_chat_templates/tool_use.jinja", with_tools);
  const ScratchFolder checkpoint;
  detail::CompanionFiles(folder.path()).write_flat(checkpoint.path());
  for (const std::filesystem::path& source : {folder.path(), checkpoint.path()}) {
    check(source);
    copy_companion_files(source, copy.path());
    CHECK(std::filesystem::is_regular_file(
        std::filesystem::symlink_status(copy / "additional_chat_templates/tool_use.jinja")));
    check(copy.path());
  }
  std::filesystem::remove_all(folder / "additional_chat_templates");
  copy_companion_files(folder.path(), copy.path());
  CHECK(!std::filesystem::exists(copy / "additional_chat_templates"));
  CHECK(!std::filesystem::exists(copy / "replaced-1"));
}

}  // namespace
}  // namespace tessera::test
