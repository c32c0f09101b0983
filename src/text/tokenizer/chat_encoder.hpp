#pragma once
// Turns a chat into ids, and checks that the template drops no part of it.

#include <memory>

#include "text/tokenizer/chat_replies.hpp"
#include "text/tokenizer/chat_template.hpp"

namespace tessera::detail {

/// A model's templates. A chat with tools takes `tool_use`, if there is one.
struct TemplateSources {
  std::optional<TemplateSource> usual{}, tool_use{};
};

/// The templates in a model folder, if it has any.
std::optional<TemplateSources> find_chat_template(const std::filesystem::path& folder);

class ChatEncoder {
 public:
  ChatEncoder(const TemplateSources& sources, const Tokenizer& tokenizer);

  Ids prompt(const Chat& chat, const ChatOptions& options) const;
  /// Ids and loss mask for SFT; all masked if no reply is trained on. Throws an `InputError` if a part would be lost.
  ScoredIds supervised(const Chat& chat, const ChatOptions& options) const;
  std::optional<std::int32_t> end_id() const;
  /// A hash of the templates.
  std::uint64_t fingerprint() const { return fingerprint_; }

 private:
  class Rendering;

  struct Format {
    Format(const TemplateSource& source, const Tokenizer& tokenizer, bool for_tools);

    ChatTemplate layout;
    ChatTokens tokens;
    ReplyEnds ends;
  };

  const Format& format_for(const Chat& chat) const;

  std::optional<Format> usual_, tool_use_;
  std::string tool_use_origin_;
  /// Why the template for tools cannot be used, which matters only to a chat that has some.
  std::optional<std::string> tool_use_fault_;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace tessera::detail
