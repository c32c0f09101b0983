// Random chats under random templates. `Writer` says what each template means, and where each byte of that comes from.

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "shown_chat.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

struct Ways {
  enum class System : std::uint8_t { in_place, on_top, at_the_end, before_replies };
  enum class Ending : std::uint8_t { one_token, other_for_calls, two_tokens, no_token, in_next_turn };
  enum class Reasoning : std::uint8_t { unknown, kept, only_last, cut };
  enum class Loop : std::uint8_t { plain, by_index, macro, gathered, copies };

  System system;
  Ending ending;
  Reasoning reasoning;
  Loop loop;
  bool has_marks, opens_early, wants_strings, has_plain_headers;

  std::string header(const std::string& role) const {
    return has_plain_headers ? role + ": " : "<|im_start|>" + role + "\n";
  }
  std::string end(bool calls) const {
    if (ending == Ending::no_token) return "\n\n";
    if (ending == Ending::in_next_turn) return "";
    if (ending == Ending::two_tokens) return "<|im_end|><|endoftext|>";
    return calls && ending == Ending::other_for_calls ? "<|user|>" : "<|im_end|>";
  }
};

Ways random_ways(std::mt19937& random) {
  const auto pick = [&](unsigned count) { return static_cast<std::uint8_t>(random() % count); };
  Ways ways{Ways::System{pick(4)}, Ways::Ending{pick(5)}, Ways::Reasoning{pick(4)},
            Ways::Loop{pick(5)},   pick(4) == 0,          pick(4) == 0,
            pick(2) == 0,          pick(3) == 0};
  const bool ends_late = ways.ending == Ways::Ending::in_next_turn;
  if (ways.reasoning == Ways::Reasoning::cut && ways.system == Ways::System::at_the_end)
    ways.system = Ways::System::on_top;
  ways.opens_early &= !ends_late && ways.system <= Ways::System::on_top;
  ways.has_marks &= !ends_late;
  return ways;
}

std::string template_with(const Ways& ways) {
  const auto put = [](const std::string& text) { return "{{ '" + text + "' }}"; };
  const auto when = [](bool condition, const std::string& text) { return condition ? text : ""; };
  const std::string systems = "{% for s in messages if s.role == 'system' %}({{ s.content }}){% endfor %}";
  const std::string opening =
      when(ways.system == Ways::System::before_replies, systems) + put(ways.header("assistant"));
  const std::string late_end = when(ways.ending == Ways::Ending::in_next_turn, "<|im_end|>");

  std::string reply = when(ways.has_marks, "{% generation %}");
  if (ways.reasoning == Ways::Reasoning::kept || ways.reasoning == Ways::Reasoning::only_last) {
    reply += "{% if m.reasoning_content" +
             when(ways.reasoning == Ways::Reasoning::only_last, " and i == turns | length - 1") +
             " %}[{{ m.reasoning_content }}]{% endif %}";
  }
  reply += ways.reasoning == Ways::Reasoning::cut ? "{{ m.content.split('</think>') | last }}" : "{{ m.content }}";
  reply += "{% for c in m.tool_calls or [] %}call {{ c.function.name + ' ' + c.function.arguments" +
           when(!ways.wants_strings, " | tojson") + " }};{% endfor %}";
  reply += "{% if m.tool_calls %}" + put(ways.end(true)) + "{% else %}" + put(ways.end(false)) + "{% endif %}" +
           when(ways.has_marks, "{% endgeneration %}");
  const std::string other =
      (ways.has_plain_headers ? "{{ m.role }}: " : "{{ '<|im_start|>' + m.role + '\\n' }}") +
      std::string("{{ m.content }}") + put(ways.end(false)) +
      when(ways.opens_early,
           "{% if i == turns | length - 1 or turns[i + 1].role == 'assistant' %}" + opening + "{% endif %}");
  const std::string turn = "{% if i > 0 %}" + late_end + "{% endif %}{% if m.role == 'assistant' %}" +
                           when(!ways.opens_early, opening) + reply + "{% else %}" + other + "{% endif %}";

  const std::string each = "{% for m in turns %}{% set i = loop.index0 %}";
  const std::string loops[] = {
      each + turn + "{% endfor %}",
      "{% for i in range(turns | length) %}{% set m = turns[i] %}" + turn + "{% endfor %}",
      "{% macro write(m, i) %}" + turn + "{% endmacro %}" + each + "{{ write(m, i) }}{% endfor %}",
      "{% set all = namespace(text='') %}" + each + "{% set one %}" + turn +
          "{% endset %}{% set all.text = all.text ~ one %}{% endfor %}{{ all.text }}",
      "{% set new = namespace(all=[]) %}{% for m in turns %}{% set new.all = new.all + [dict(m, seen=true)] %}{% "
      "endfor %}"
      "{% for m in new.all %}{% set i = loop.index0 %}" +
          turn + "{% endfor %}"};
  return "{% set turns = messages" +
         when(ways.system != Ways::System::in_place, " | rejectattr('role', 'eq', 'system') | list") +
         " %}{% for t in tools or [] %}has {{ t.function.name }}.{% endfor %}" +
         when(ways.system == Ways::System::on_top, systems) + loops[static_cast<int>(ways.loop)] + late_end +
         when(ways.system == Ways::System::at_the_end, systems) + "{% if add_generation_prompt %}" +
         when(!ways.opens_early, opening) + when(ways.reasoning == Ways::Reasoning::cut, put("<think>\\n")) +
         "{% endif %}";
}

struct Said {
  std::string role, content, reasoning{};
  std::vector<std::string> calls{};
  bool in_loss = false;
};

/// All roles draw on the same words, among them the template's own, so no search for a text can tell who said it.
std::vector<Said> random_chat(std::mt19937& random) {
  const auto words = [&] {
    constexpr const char* known[] = {
        "the", " sky",      "\n",    "é語", "assistant: ", "<|im_end|>", "<|im_start|>assistant\n",
        "\"",  " </think>", "call ", " ",   "a",           "b",          "c"};
    std::string text;
    for (auto count = random() % 4; count > 0; --count) text += known[random() % std::size(known)];
    return text;
  };
  std::vector<Said> chat;
  for (auto count = 2 + random() % 7; count > 0; --count) {
    constexpr const char* roles[] = {"system", "user", "user", "tool", "assistant", "assistant", "assistant"};
    Said said{count == 1 ? "assistant" : count == 2 ? "user" : roles[random() % std::size(roles)], words()};
    if (said.role == "assistant") {
      said.in_loss = count == 1 || random() % 4 > 0;
      if (random() % 3 == 0) said.reasoning = "so " + std::to_string(count);
      for (auto calls = random() % 4; calls > 1; --calls) said.calls.push_back("f" + std::to_string(calls));
      // In the last reply, what comes before a lone closing tag is reasoning.
      if (count == 1 && said.content.find("</think>") != std::string::npos) said.content.clear();
    }
    chat.push_back(said);
  }
  return chat;
}

std::string row_with(const std::vector<Said>& chat, std::mt19937& random) {
  std::string messages;
  for (const Said& said : chat) {
    messages += fmt::format(R"({}{{"role": "{}", "content": {})", messages.empty() ? "" : ", ", said.role,
                            Json::string(said.content).dump());
    if (!said.reasoning.empty())
      messages += fmt::format(R"(, "{}": "{}")", detail::reasoning_keys[random() % 3], said.reasoning);
    if (said.role == "assistant" && !said.in_loss)
      messages += random() % 2 == 0 ? R"(, "weight": 0)" : R"(, "train": false)";
    std::string calls;
    for (const std::string& name : said.calls) {
      calls += fmt::format(R"({}{{"function": {{"name": "{}", "arguments": {}}}}})", calls.empty() ? "" : ", ", name,
                           random() % 2 == 0 ? R"({"x": 1, "padding": null})" : R"("{\"x\": 1}")");
    }
    messages += R"(, "tool_calls": [)" + calls + "]}";
  }
  return R"({"tools": [{"function": {"name": "f2"}}], "messages": [)" + messages + "]}";
}

class Writer {
 public:
  /// The sources of bytes.
  static constexpr char layout = '.', reply = 'R', context = 'c';

  Writer(const Ways& ways, const std::vector<Said>& chat) : ways_(ways), chat_(chat) {
    std::vector<Said> turns = chat;
    if (ways.system != Ways::System::in_place)
      std::erase_if(turns, [](const Said& said) { return said.role == "system"; });
    add("has ", layout).add("f2", context).add(".", layout);
    add_systems(Ways::System::on_top);
    for (std::size_t i = 0; i < turns.size(); ++i) {
      if (turns[i].role == "assistant") {
        add_reply(turns[i], i + 1 == turns.size());
        continue;
      }
      add(ways.header(turns[i].role), layout).add(turns[i].content, context).add(end(false), layout);
      if (ways.opens_early && turns[i + 1].role == "assistant") add(ways.header("assistant"), layout);
    }
    add_systems(Ways::System::at_the_end);
  }

  std::string text, sources;

 private:
  Writer& add(const std::string& more, char source) {
    text += more;
    sources.resize(text.size(), source);
    return *this;
  }

  std::string end(bool calls) const {
    return ways_.ending == Ways::Ending::in_next_turn ? "<|im_end|>" : ways_.end(calls);
  }

  void add_systems(Ways::System place) {
    for (const Said& said : chat_) {
      if (place == ways_.system && said.role == "system") add("(", layout).add(said.content, context).add(")", layout);
    }
  }

  void add_reply(const Said& said, bool is_last) {
    const char own = said.in_loss ? reply : context, around = said.in_loss ? reply : layout;
    add_systems(Ways::System::before_replies);
    if (!ways_.opens_early) add(ways_.header("assistant"), layout);
    const Ways::Reasoning way = ways_.reasoning;
    if (!said.reasoning.empty() && (is_last || way <= Ways::Reasoning::kept)) {
      if (way == Ways::Reasoning::unknown) add("<think>\n" + said.reasoning + "\n</think>\n\n", own);
      if (way == Ways::Reasoning::cut) add("<think>\n", layout).add(said.reasoning + "\n</think>\n\n", own);
      if (way == Ways::Reasoning::kept || way == Ways::Reasoning::only_last)
        add("[", around).add(said.reasoning, own).add("]", around);
    }
    add(said.content, own);
    for (const std::string& name : said.calls)
      add("call ", around).add(name, own).add(" ", around).add(R"({"x": 1})", own).add(";", around);
    add(end(!said.calls.empty()), around);
  }

  const Ways& ways_;
  const std::vector<Said>& chat_;
};

TEST_CASE("Under any template, an id is scored if it has a reply's bytes and none of another message") {
  std::mt19937 random(18);
  for (int round = 0; round < 300; ++round) {
    const Ways ways = random_ways(random);
    const std::string source = template_with(ways);
    // Without special tokens, nothing tells a late end from the next turn's opening.
    const bool on_bytes = round % 2 == 0 && ways.ending != Ways::Ending::in_next_turn;
    const Tokenizer tokenizer = on_bytes ? Tokenizer::bytes() : small_tokenizer();
    const ChatFormat format(source, "t", tokenizer);
    for (int count = 0; count < 8; ++count) {
      const std::vector<Said> chat = random_chat(random);
      const std::string row = row_with(chat, random);
      INFO(source << "\n" << row);
      const Writer wanted(ways, chat);
      const ScoredIds found = ids_of_row(format, row);
      REQUIRE(tokenizer.decode(found.ids) == wanted.text);
      ScoredIds right{found.ids, {}};
      std::string_view rest = wanted.sources;
      for (const std::int32_t id : found.ids) {
        const std::string_view sources = rest.substr(0, tokenizer.decode(Ids{id}).size());
        rest.remove_prefix(sources.size());
        const bool has_context = sources.find(Writer::context) != std::string_view::npos;
        right.scored.push_back(!has_context && sources.find(Writer::reply) != std::string_view::npos);
        if (has_context && tokenizer.is_special(id)) FAIL("a message has spelled a special token");
      }
      REQUIRE(shown(found, tokenizer) == shown(right, tokenizer));
    }
  }
}

}  // namespace
}  // namespace tessera::test
