#pragma once
// Chat templates, like `apply_chat_template`: prompts for generation, and ids with a loss mask for SFT.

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
  /// `EncodeOptions::special_tokens` for the messages' contents. The tokens that mark turns count as special.
  bool special_tokens = false;
  /// Sets the template's switch, such as `enable_thinking` or `thinking`. If it is not set, the template decides.
  std::optional<bool> thinking{};
};

/// Token ids with a loss mask.
struct ScoredIds {
  std::vector<std::int32_t> ids;  ///< The whole chat, with the tokens that mark turns.
  std::vector<bool> scored;       ///< For each id, whether it counts in the loss.
};

/// Turns chats into ids by running a model's own Jinja chat template. It is cheap to copy, and thread-safe.
class ChatFormat {
 public:
  /// The ChatML template of Qwen and many others, without their extras.
  static const std::string_view chatml;

  /// Parses the Jinja template `source`. Error messages begin with `origin`.
  ChatFormat(std::string_view source, const std::string& origin, const Tokenizer& tokenizer);
  /// From a model folder's `chat_template.jinja` or `tokenizer_config.json`, if it has a template.
  static std::optional<ChatFormat> read(const std::filesystem::path& folder, const Tokenizer& tokenizer);

  /// The ids after which a model writes the next reply.
  std::vector<std::int32_t> prompt(const std::vector<Message>& messages, const ChatOptions& options = {}) const;
  /// The ids of a whole chat, for SFT. Only the assistant's replies count in the loss, each with the token that ends
  /// it. Throws an `InputError` if the template leaves out a message.
  ScoredIds supervised(const std::vector<Message>& messages, const ChatOptions& options = {}) const;
  /// The token that ends a reply, if there is one.
  std::optional<std::int32_t> end_id() const;

  /// Internal: a format from template sources that are already read.
  ChatFormat(const detail::TemplateSources& sources, const Tokenizer& tokenizer);
  /// Internal: the implementation, which the data loader calls directly.
  const detail::ChatEncoder& encoder() const { return *encoder_; }

 private:
  std::shared_ptr<const detail::ChatEncoder> encoder_;
};

}  // namespace tessera
