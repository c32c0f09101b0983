#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/text/tokenizer.hpp"

namespace tessera {

namespace detail {
class ChatEncoder;
struct TemplateSources;
}  // namespace detail

/// One turn of a chat.
struct Message {
  std::string role;     ///< "system", "developer", "user", "assistant" or "tool".
  std::string content;  ///< Its text, in UTF-8.
};

/// How a `ChatFormat` renders and encodes messages.
struct ChatOptions {
  /// As in `EncodeOptions`, for the messages' contents. The tokens that mark turns count as special.
  bool special_tokens = false;
  /// Sets the template's switch, such as `enable_thinking` or `thinking`. If it is not set, the template decides.
  std::optional<bool> thinking{};
};

/// Token ids, and for each whether a model is to learn it.
struct ScoredIds {
  std::vector<std::int32_t> ids;  ///< Of the whole chat, with the tokens that mark turns.
  std::vector<bool> scored;       ///< As long as `ids`.
};

/// Turns chats into ids, by running a model's own Jinja template. Copies share it, and any number of threads may use
/// it.
class ChatFormat {
 public:
  /// The format of Qwen and many others, without their extras.
  static const std::string_view chatml;

  /// `origin` begins its error messages.
  ChatFormat(std::string_view source, const std::string& origin, const Tokenizer& tokenizer);
  /// From a model folder's `chat_template.jinja` or `tokenizer_config.json`, if it has a template.
  static std::optional<ChatFormat> read(const std::filesystem::path& folder, const Tokenizer& tokenizer);

  /// The ids after which a model writes the next reply.
  std::vector<std::int32_t> prompt(const std::vector<Message>& messages, const ChatOptions& options = {}) const;
  /// The ids of a whole chat. The assistant's replies are scored, each with the token that ends it. Throws an
  /// `InputError` if the template leaves out a message.
  ScoredIds supervised(const std::vector<Message>& messages, const ChatOptions& options = {}) const;
  /// The token that ends a reply, if there is one.
  std::optional<std::int32_t> end_id() const;

  /// For the library's own use.
  ChatFormat(const detail::TemplateSources& sources, const Tokenizer& tokenizer);
  /// For the library's own use.
  const detail::ChatEncoder& encoder() const { return *encoder_; }

 private:
  std::shared_ptr<const detail::ChatEncoder> encoder_;
};

}  // namespace tessera
