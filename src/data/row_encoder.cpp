#include "data/row_encoder.hpp"

#include <algorithm>

#include "data/row_shape.hpp"
#include "runtime/refuse.hpp"
#include "text/tokenizer/preformatted.hpp"

namespace tessera::detail {
namespace {

bool is_switched_off_reply(const Json& message) {
  return message["role"].text == "assistant" && is_switched_off(message);
}

}  // namespace

void finish_document(const TokenizerParts& parts, Ids& ids, bool needs_end) {
  if (std::ranges::equal(std::span(ids).last(std::min(ids.size(), parts.suffix.size())), parts.suffix))
    ids.resize(ids.size() - parts.suffix.size());  // The text has the suffix already.
  ids.insert(ids.end(), parts.suffix.begin(), parts.suffix.end());
  if (needs_end && parts.end_id && (ids.empty() || ids.back() != parts.end_id)) ids.push_back(*parts.end_id);
}

EncodedRow RowEncoder::encode(Json row, const std::string& where, bool is_table) const {
  EncodedRow encoded{where};
  try {
    const bool is_marked_off = is_switched_off(row);
    const ShapedRow shaped = shape_row(std::move(row), options_.columns, is_table, where);
    // --columns may have taken a column of that name for a text.
    encoded.is_switched_off = is_marked_off && (!shaped.row || is_switched_off(shaped.row));
    if (!encoded.is_switched_off) encoded.lack = shaped.row ? encode_shaped(shaped.row, encoded) : shaped.lack;
  } catch (...) {
    encoded.failure = std::current_exception();
  }
  return encoded;
}

std::string RowEncoder::encode_shaped(const Json& shaped, EncodedRow& encoded) const {
  const JsonRow row = read_json_row(shaped, encoded.where);
  const std::optional<ChatFormat> format = row.chat ? options_.chat_format() : std::nullopt;
  if (format && row.chat->messages.items.empty()) return "has no messages";
  if (format && shaped["prompt"].kind == Json::Kind::string && shaped["prompt"].text.empty())
    return "its prompt is empty";
  try {
    encoded.document = format ? format->encoder().supervised(*row.chat, options_.chat) : plain_row(row);
  } catch (const InputError& error) {
    refuse(encoded.where, "{}", error.what());
  }
  encoded.is_example = row.chat.has_value();
  if (!row.chat || std::ranges::count(encoded.document.scored, true) > 0) return "";
  return std::ranges::any_of(row.chat->messages.items, is_switched_off_reply)
             ? R"(has only replies that "weight" or "train" makes context, so nothing to learn)"
             : "has no reply of the assistant's to a message before it, so nothing to learn";
}

ScoredIds RowEncoder::plain_row(const JsonRow& row) const {
  if (!row.text)
    throw InputError(
        "messages need a chat template, and none is in use; leave out --raw, or give one, as with --chat-template "
        "chatml");
  if (row.text->empty()) return {};
  const TokenizerParts& parts = tokenizer_.parts();
  const bool special_tokens = options_.chat.special_tokens || is_preformatted(parts, *row.text);
  ScoredIds document{encode_with_prefix(parts, *row.text, special_tokens), {}};
  finish_document(parts, document.ids, true);
  if (!row.prompt_bytes) return document;
  // A token that has parts of both belongs to the completion.
  const Ids prompt =
      encode_with_prefix(parts, std::string_view(*row.text).substr(0, *row.prompt_bytes), special_tokens);
  document.scored.assign(std::ranges::mismatch(prompt, document.ids).in1 - prompt.begin(), false);
  document.scored.resize(document.ids.size(), true);
  return document;
}

}  // namespace tessera::detail
