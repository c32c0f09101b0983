#include "io/tokenizer/chat_encoder.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

std::size_t shared_length(std::span<const std::int32_t> a, std::span<const std::int32_t> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

Chat Chat::of(const std::vector<Message>& messages) {
  Chat chat;
  for (const auto& [role, content] : messages) {
    if (find_invalid_utf8(role + content) != std::string_view::npos) throw InputError("a message is not UTF-8 text");
    Json& message = chat.messages.items.emplace_back(Json::object());
    message.add("role", Json::string(role));
    message.add("content", Json::string(content));
  }
  return chat;
}

/// One chat, of which any first part can be turned into ids.
class ChatEncoder::Rendering {
 public:
  Rendering(const ChatEncoder& encoder, Chat chat, const ChatOptions& options) try : encoder_(encoder) {
    if (!options.special_tokens) {
      encoder.guard(chat.messages);
      encoder.guard(chat.tools);
    }
    messages_ = *jinja::Value::from(chat.messages).entries;
    variables_ = {{"tools", jinja::Value::from(chat.tools)},
                  {"documents", jinja::Value::none()},
                  {"strftime_now", {jinja::Value::Kind::macro}}};
    if (options.thinking) variables_.push_back({"enable_thinking", jinja::Value::boolean(*options.thinking)});
    for (const auto& [name, text] : encoder.tokenizer_.parts().named)
      variables_.push_back({name, jinja::Value::string(text)});
  } catch (const jinja::Fault& fault) {
    throw InputError(fault.what());
  }

  Ids ids(std::size_t messages, bool asks_for_reply) const {
    jinja::Entries variables = variables_;
    variables.push_back({"messages", jinja::Value::list({messages_.begin(),
                                                         messages_.begin() + static_cast<std::ptrdiff_t>(messages)})});
    variables.push_back({"add_generation_prompt", jinja::Value::boolean(asks_for_reply)});
    const std::string text = jinja::render(encoder_.template_, std::move(variables), encoder_.origin_);
    std::string plain = text;
    std::erase(plain, token_guard);
    if (find_invalid_utf8(plain) != std::string_view::npos) refuse(encoder_.origin_, "made a text that is not UTF-8");
    Ids found;
    encoder_.tokenizer_.parts().encode(text, true, found);
    return found;
  }

  /// Where the reply that is message `index` starts in `all`: where the ids part from those that would ask for it.
  std::size_t reply_start(const Ids& all, std::size_t index, std::size_t previous_end) const {
    const Ids prompt = ids(index, true);
    const std::size_t shared = shared_length(prompt, all);
    if (shared > previous_end) return shared;
    // The template rewrites an earlier turn once more follow, as Qwen's drops reasoning. So look for the opening
    // itself.
    const auto opening = std::span(prompt).subspan(shared_length(prompt, ids(index, false)));
    for (std::size_t known = std::min<std::size_t>(opening.size(), 2); known > 0; --known) {
      const auto rest = std::span(all).subspan(previous_end);
      const std::size_t place = std::ranges::search(rest, opening.first(known)).begin() - rest.begin();
      if (place < rest.size()) return previous_end + place + shared_length(opening, rest.subspan(place));
    }
    refuse(encoder_.origin_, "the reply that is message {} cannot be found in what it writes", index + 1);
  }

 private:
  const ChatEncoder& encoder_;
  jinja::Entries messages_, variables_;
};

ChatEncoder::ChatEncoder(std::string_view source, std::string origin, Tokenizer tokenizer)
    : origin_(std::move(origin)), tokenizer_(std::move(tokenizer)), template_(jinja::parse(source, origin_)) {
  learn_turns();
}

void ChatEncoder::learn_turns() {
  const Rendering probe(*this, Chat::of({{"user", "a"}, {"assistant", "b"}, {"user", "c"}}), {});
  for (const std::int32_t id : probe.ids(3, true)) {
    // Replies may have their reasoning between such tokens.
    if (tokenizer_.parts().tokens[id].bytes.find("think") == std::string::npos) turn_ids_.insert(id);
  }
  const Ids answered = probe.ids(2, false);
  const auto reply = std::span(answered).subspan(shared_length(probe.ids(1, true), answered));
  const auto text =
      std::ranges::find_if(reply, [&](std::int32_t id) { return tokenizer_.parts().tokens[id].bytes.ends_with('b'); });
  const auto end = std::find_if(text, reply.end(), [&](std::int32_t id) { return tokenizer_.is_special(id); });
  if (end != reply.end()) end_id_ = *end;
}

std::string ChatEncoder::guarded(std::string_view text) const {
  const TokenizerParts& parts = tokenizer_.parts();
  std::string result = parts.after_normalizing.empty() ? std::string(text) : parts.normalize(text);
  for (const AddedTokens* added : {&parts.before_normalizing, &parts.after_normalizing}) {
    const std::string source = std::exchange(result, {});
    std::size_t done = 0;
    for (std::size_t from = 0; const auto match = added->find(source, from);) {
      from = match->start + first_character(match->token->text).size;
      if (!match->token->special && !turn_ids_.contains(match->token->id)) continue;
      result.append(source, done, from - done) += token_guard;
      done = from;
    }
    result.append(source, done);
  }
  return result;
}

void ChatEncoder::guard(Json& value) const {
  value.key = guarded(value.key);
  if (value.kind == Json::Kind::string) value.text = guarded(value.text);
  for (Json& item : value.items) guard(item);
}

Ids ChatEncoder::prompt(const Chat& chat, const ChatOptions& options) const {
  return Rendering(*this, chat, options).ids(chat.messages.items.size(), true);
}

ScoredIds ChatEncoder::supervised(const Chat& chat, const ChatOptions& options) const {
  if (std::optional<ScoredIds> result = score(chat, options)) return *std::move(result);
  // Some templates write calls only if there is no content at all.
  Chat without_content = chat;
  for (Json& message : without_content.messages.items) {
    if (message["tool_calls"] && message["content"].text.empty()) message.set("content", {});
  }
  try {
    if (std::optional<ScoredIds> result = score(without_content, options)) return *std::move(result);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the next line has the better message.
  }
  refuse(origin_, "leaves out a message's tool_calls, so they cannot be taught");
}

std::optional<ScoredIds> ChatEncoder::score(const Chat& chat, const ChatOptions& options) const {
  const std::vector<Json>& messages = chat.messages.items;
  const Rendering rendering(*this, chat, options);
  ScoredIds result{rendering.ids(messages.size(), false), {}};
  const Ids& all = result.ids;
  result.scored.resize(all.size());
  std::size_t end = 0;
  // A greeting that opens a chat answers nothing, and templates cannot write the prompt for it.
  for (std::size_t index = 1; index < messages.size(); ++index) {
    if (messages[index]["role"].text != "assistant") continue;
    const bool was_asked = std::ranges::any_of(std::span(messages).first(index),
                                               [](const Json& earlier) { return earlier["role"].text == "user"; });
    if (!was_asked && index + 1 < messages.size()) continue;
    const std::size_t start = rendering.reply_start(all, index, end);
    end = std::find(all.begin() + static_cast<std::ptrdiff_t>(start), all.end(), end_id_) - all.begin() + 1;
    if (end > all.size()) end = std::max(start, shared_length(rendering.ids(index + 1, false), all));
    for (const Json& call : messages[index]["tool_calls"].items) {
      const std::string& name = (call["function"] ? call["function"] : call)["name"].text;
      if (tokenizer_.decode(std::span(all).subspan(start, end - start)).find(name) == std::string::npos)
        return std::nullopt;
    }
    const bool is_scored = index >= chat.first_scored && messages[index]["weight"].as_number() != 0.0;
    for (std::size_t i = start; i < end; ++i) result.scored[i] = is_scored;
  }
  return result;
}

}  // namespace tessera::detail
