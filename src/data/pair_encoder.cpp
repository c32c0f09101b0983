#include "data/pair_encoder.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "data/row_shape.hpp"
#include "runtime/refuse.hpp"
#include "text/tokenizer/preformatted.hpp"

namespace tessera::detail {
namespace {

const Json& column_named(const Json& row, const std::string& name) {
  if (const Json* exact = row.find(name)) return *exact;
  const std::string wanted = folded_name(name);
  const auto found = std::ranges::find(row.items, wanted, [](const Json& member) { return folded_name(member.key); });
  return found != row.items.end() ? *found : row[name];
}

bool has_column(const Json& row, const std::string& name) { return !column_named(row, name).key.empty(); }

bool is_blank_cell(const Json& value) { return value.text.empty() && value.items.empty(); }

/// A table keeps lists as text, and some data sets have a lone message where a list belongs.
Json turns_if_any(const Json& cell, bool is_table, const std::string& where) {
  const bool is_list_text = is_table && cell.text.starts_with("[{\"") && cell.text.ends_with("}]");
  if (is_table && cell.text.starts_with("[{'") && cell.text.ends_with("}]"))
    refuse(where, "\"{}\" is a list as Python prints it, not JSON; write the column with json.dumps", cell.key);
  if (is_list_text) return Json::parse_line(cell.text, where);
  if (cell.kind != Json::Kind::object) return {cell.kind, cell.text, cell.items};
  Json list = Json::array();
  list.items.push_back(cell);
  return list;
}

Ids ids_in(const Json& cell, const std::string& where) {
  const Json list = cell.text.starts_with('[') ? Json::parse_line(cell.text, where) : cell;
  if (list && list.kind != Json::Kind::array)
    refuse(where, "\"{}\" is {}, not a list of ids", cell.key, cell.excerpt());
  Ids ids;
  for (const Json& item : list.items) {
    const std::int64_t id = item.as_integer().value_or(-1);
    if (id < 0 || id > INT32_MAX) refuse(where, "\"{}\" has {}, which is no id", cell.key, item.excerpt());
    ids.push_back(static_cast<std::int32_t>(id));
  }
  return ids;
}

/// Without a prompt, the ids that both answers start with are taken for it.
EncodedPair pair_of_ids(const Json& row, const std::string& where) {
  const Ids prompt = ids_in(column_named(row, "prompt_ids"), where);
  if (prompt.empty() && !is_blank_cell(column_named(row, "prompt")))
    refuse(where, R"(has its answers as ids and its prompt as text; give "prompt_ids" too)");
  const std::array answers{ids_in(column_named(row, "chosen_ids"), where),
                           ids_in(column_named(row, "rejected_ids"), where)};
  if (answers[0].empty() || answers[1].empty()) return {.lack = "an answer of it has no ids"};
  const auto shared = std::ranges::mismatch(answers[0], answers[1]).in1 - answers[0].begin();
  const std::int64_t context =
      prompt.empty() ? std::min({shared, std::ssize(answers[0]) - 1, std::ssize(answers[1]) - 1}) : std::ssize(prompt);
  if (context == 0) return {.lack = "it has no prompt_ids, so the first id of its answers follows nothing"};
  EncodedPair pair;
  for (std::size_t side = 0; side < 2; ++side) {
    ScoredIds& own = pair.sides[side];
    own.ids = prompt;
    own.ids.insert(own.ids.end(), answers[side].begin(), answers[side].end());
    own.scored.assign(context, false);
    own.scored.resize(own.ids.size(), true);
  }
  return pair;
}

/// The texts within a message, whatever its form and the order of its keys, without the space around them.
std::vector<std::string_view> words_of(const Json& value) {
  std::vector<std::string_view> texts;
  list_texts(value, texts);
  std::ranges::sort(texts);
  return texts;
}

bool says_the_same(const Json& a, const Json& b) { return words_of(a) == words_of(b); }

bool is_of_prompt(const Json& turn) {
  const std::string role = folded_name((turn["role"] ? turn["role"] : turn["from"]).text);
  return role == "user" || role == "human" || role == "system" || role == "developer";
}

/// `prompt` and then `turns`, without what the two repeat of each other.
std::vector<Json> joined_turns(const Json& prompt, std::span<const Json> turns, const std::string& where) {
  std::vector<Json> all = prompt.items;
  if (!prompt.text.empty()) {
    Json& turn = all.emplace_back(Json::object());
    turn.add("role", Json::string("user"));
    turn.add("content", Json::string(prompt.text));
  }
  if (!std::ranges::search(turns, all, says_the_same).empty()) all.clear();
  std::size_t repeated = std::min(all.size(), turns.size());
  while (!std::ranges::equal(std::span(all).last(repeated), turns.first(repeated), says_the_same)) --repeated;
  if (repeated == 0 && !all.empty() && is_of_prompt(turns[0]) && all.back()["role"].text == "user")
    refuse(where, "its answers start with another question than its prompt, so it is not clear which they answer");
  all.insert(all.end(), turns.begin() + std::ptrdiff_t(repeated), turns.end());
  return all;
}

/// Moves what comes before the replies from the answers to the prompt.
void move_shared_turns(Json& prompt, std::array<Json, 2>& answers, const std::string& where) {
  std::ptrdiff_t shared = 0;
  while (shared + 1 < std::min(std::ssize(answers[0].items), std::ssize(answers[1].items)) &&
         says_the_same(answers[0].items[shared], answers[1].items[shared]))
    ++shared;
  std::vector<Json> opening;
  for (Json& answer : answers) {
    const auto reply = std::find_if_not(answer.items.begin() + shared, answer.items.end(), is_of_prompt);
    if (reply == answer.items.begin()) continue;
    if (!opening.empty() && !std::equal(opening.begin(), opening.end(), answer.items.begin(), reply, says_the_same))
      refuse(where, "its two answers follow different questions, so they cannot be compared");
    if (opening.empty()) opening.assign(answer.items.begin(), reply);
    answer.items.erase(answer.items.begin(), reply);
  }
  if (!opening.empty()) prompt = {.kind = Json::Kind::array, .items = joined_turns(prompt, opening, where)};
}

/// The same for texts. The prompt ends before a space or a line break, so that no word is cut.
void move_shared_text(Json& prompt, std::array<Json, 2>& answers) {
  const std::string& first = answers[0].text;
  const auto shared = static_cast<std::size_t>(std::ranges::mismatch(first, answers[1].text).in1 - first.begin());
  std::size_t end = shared == 0 ? std::string::npos : first.find_last_of(" \n", shared - 1);
  if (end == std::string::npos) {
    end = static_cast<unsigned char>(first[0]) < 0x80 ? 0 : shared;                    // Some scripts have no spaces.
    while (end > 0 && (static_cast<unsigned char>(first[end]) & 0xC0) == 0x80) --end;  // Within a character.
  }
  prompt = Json::string(first.substr(0, end));
  for (Json& answer : answers) answer.text.erase(0, end);
}

/// Answers that merely start alike would otherwise be trained without their question.
void require_no_other_prompt(const Json& row, const Json& prompt, const std::string& where) {
  for (const Json& column : row.items) {
    const std::string name = folded_name(column.key);
    const bool has_words = column.kind == Json::Kind::string || column.kind == Json::Kind::array;
    if (!has_words || name == "chosen" || name == "rejected" || name == "system" || name == "tools") continue;
    if (column.items.empty() && prompt.text.find(column.text) != std::string::npos) continue;
    refuse(where,
           R"(has "{0}" and no "prompt". If that is the prompt, give --columns prompt={0}. If the answers )"
           "start with their prompt, give --columns chosen,rejected",
           column.key);
  }
}

/// Alpaca's `input` follows its instruction. Beside another prompt, it is not clear what it is.
void add_input(const Json& row, const std::string& prompt_name, const Columns& columns, Json& prompt,
               const std::string& where) {
  for (const char* name : {"input", "context"}) {
    const Json& column = column_named(row, name);
    const auto has_it = [&](std::string_view text) { return text.find(column.text) != std::string_view::npos; };
    if (column.text.empty() || !columns.input.empty() || std::ranges::any_of(words_of(prompt), has_it)) continue;
    if (folded_name(prompt_name) == "instruction" && folded_name(column.key) == "input" && prompt.items.empty()) {
      prompt.text += "\n\n" + column.text;
    } else if (columns.prompt.empty()) {
      refuse(where,
             R"(has "{0}" beside its prompt. Give --columns input={0} to add it, or --columns prompt to leave it out)",
             column.key);
    }
  }
}

}  // namespace

PairEncoder::PairEncoder(const TextOptions& options) : columns_(options.columns), as_chat_(options) {
  if (!(columns_.text + columns_.messages + columns_.completion).empty())
    refuse("--columns", "a pair has a prompt, a chosen and a rejected answer, and no text, messages or completion");
  as_chat_.columns = {.prompt = "prompt",
                      .input = columns_.input,
                      .completion = "completion",
                      .system = columns_.system,
                      .tools = columns_.tools};
  as_transcript_ = as_chat_;
  as_transcript_.chat_format = [] { return std::nullopt; };
}

Columns PairEncoder::header() const {
  return {.prompt = columns_.chosen.empty() ? "chosen" : columns_.chosen,
          .completion = columns_.rejected.empty() ? "rejected" : columns_.rejected};
}

EncodedPair PairEncoder::encode(const Json& row, const std::string& where, bool is_table) const {
  if (row.kind != Json::Kind::object) refuse(where, "is {}, not an object", row.excerpt());
  if (std::ranges::all_of(row.items, is_blank_cell) || is_switched_off(row)) return {};
  const Columns names = header();
  if (has_column(row, names.prompt) && has_column(row, names.completion)) return encode_text(row, where, is_table);
  if (has_column(row, "chosen_ids") && has_column(row, "rejected_ids")) return pair_of_ids(row, where);
  std::vector<std::string> keys;
  for (const Json& member : std::span(row.items).first(std::min<std::size_t>(row.items.size(), 12)))
    keys.push_back(Json::string(member.key).excerpt());
  refuse(where,
         R"(DPO needs "{}" and "{}", or "chosen_ids" and "rejected_ids", and this has {}. Name other columns as in )"
         "--columns prompt=question,chosen=good,rejected=bad",
         names.prompt, names.completion, fmt::join(keys, ", "));
}

EncodedPair PairEncoder::encode_text(const Json& row, const std::string& where, bool is_table) const {
  const auto cell = [&](const std::string& name) { return turns_if_any(column_named(row, name), is_table, where); };
  if (!columns_.prompt.empty() && !has_column(row, columns_.prompt))
    refuse(where, "has no column \"{}\"", columns_.prompt);
  const std::string prompt_name = columns_.prompt.empty() ? "prompt" : columns_.prompt;
  Json prompt = cell(prompt_name);
  std::array answers{cell(header().prompt), cell(header().completion)};
  const bool are_texts = answers[0].items.empty() && answers[1].items.empty();
  const bool is_implied = !has_column(row, prompt_name);
  is_implied&& are_texts ? move_shared_text(prompt, answers) : move_shared_turns(prompt, answers, where);
  if (is_implied && prompt.items.empty() && columns_.chosen.empty() && columns_.rejected.empty())
    require_no_other_prompt(row, prompt, where);
  if (words_of(answers[0]).empty() || words_of(answers[1]).empty()) return {.lack = "an answer of it is empty"};
  if (is_blank_cell(prompt)) return {.lack = "it has no prompt, and its answers do not start with one"};
  add_input(row, prompt_name, columns_, prompt, where);
  const bool is_transcript = are_texts && (is_implied || is_preformatted(as_chat_.tokenizer().parts(), prompt.text));

  // Each answer makes an example of its own, with the row's columns that describe the prompt.
  Json example = Json::object();
  for (const std::string& name :
       {std::string("system"), std::string("system_prompt"), std::string("tools"), std::string("documents"),
        std::string("history"), std::string("chat_template_kwargs"), columns_.input, columns_.system, columns_.tools}) {
    if (!name.empty() && has_column(row, name)) example.set(name, column_named(row, name));
  }
  example.set("prompt", std::move(prompt));
  const RowEncoder encoder(is_transcript ? as_transcript_ : as_chat_);
  EncodedPair pair{.is_text = true};
  for (std::size_t side = 0; side < 2; ++side) {
    example.set("completion", std::move(answers[side]));
    EncodedRow encoded = encoder.encode(example, where, is_table);
    if (encoded.failure) std::rethrow_exception(encoded.failure);
    if (!encoded.lack.empty()) return {.lack = encoded.lack};
    pair.sides[side] = std::move(encoded.document);
  }
  return pair;
}

}  // namespace tessera::detail
