#pragma once

#include <set>

#include "io/jinja/syntax.hpp"
#include "io/tokenizer/parts.hpp"
#include "tessera/io/chat.hpp"

namespace tessera::detail {

/// A chat as a row of JSON Lines has it, with whatever its messages hold for the template.
struct Chat {
  Json messages = Json::array();
  Json tools{};
  std::size_t first_scored = 0;  ///< Replies before this message are only context.

  static Chat of(const std::vector<Message>& messages);
};

struct TemplateSource {
  std::string text, origin;
};

/// A model folder's, if it has one.
std::optional<TemplateSource> find_chat_template(const std::filesystem::path& folder);

class ChatEncoder {
 public:
  ChatEncoder(std::string_view source, std::string origin, Tokenizer tokenizer);

  Ids prompt(const Chat& chat, const ChatOptions& options) const;
  ScoredIds supervised(const Chat& chat, const ChatOptions& options) const;
  std::optional<std::int32_t> end_id() const { return end_id_; }

 private:
  class Rendering;

  /// Nothing if the template leaves out a call of a tool.
  std::optional<ScoredIds> score(const Chat& chat, const ChatOptions& options) const;
  void learn_turns();
  /// Puts guards into the spellings of tokens that must stay text.
  void guard(Json& value) const;
  std::string guarded(std::string_view text) const;

  std::string origin_;
  Tokenizer tokenizer_;
  jinja::Node template_;
  /// Those that the template puts between turns. DeepSeek's tokenizer does not call them special.
  std::set<std::int32_t> turn_ids_;
  std::optional<std::int32_t> end_id_;
};

}  // namespace tessera::detail
