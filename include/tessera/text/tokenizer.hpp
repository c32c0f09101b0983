#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tessera {

namespace detail {
struct TokenizerParts;
}

/// How `Tokenizer::encode` treats special tokens.
struct EncodeOptions {
  /// Whether the spelling of a special token, such as `<|im_end|>`, becomes that token. Otherwise it stays text.
  bool special_tokens = false;
  /// Whether the ids get what the tokenizer puts around a whole text, such as a token that begins it.
  bool whole_text = true;
};

/// A tokenizer of Hugging Face: byte-level BPE, or of the SentencePiece kind. Copies share it, and any number of
/// threads may use it.
class Tokenizer {
 public:
  /// Reads a `tokenizer.json` or a `tokenizer.model`, or that of a folder, with the `tokenizer_config.json` beside it.
  /// What is not implemented is an `InputError` that names it.
  static Tokenizer read(const std::filesystem::path& path);
  /// The one whose 256 ids are the bytes.
  static Tokenizer bytes();

  /// Throws an `InputError` unless `text` is UTF-8.
  std::vector<std::int32_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// The bytes of the ids, which may end inside a character. An id that has no token is written as `<id>`.
  /// A SentencePiece tokenizer takes back the space that it puts before a text, so use a `StreamDecoder` for parts of
  /// one.
  std::string decode(std::span<const std::int32_t> ids) const;

  /// One more than the largest id.
  std::int64_t size() const;
  /// Whether the id steers a model, and stands for no text.
  bool is_special(std::int32_t id) const;
  /// The `eos_token`.
  std::optional<std::int32_t> end_id() const;
  /// Whether this is `bytes()`.
  bool is_bytes() const;
  /// A hash of what each id stands for.
  std::uint64_t fingerprint() const;

  /// For the library's own use.
  const detail::TokenizerParts& parts() const { return *parts_; }

 private:
  explicit Tokenizer(std::shared_ptr<const detail::TokenizerParts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const detail::TokenizerParts> parts_;
};

/// Decodes ids one at a time, as a model generates them.
class StreamDecoder {
 public:
  /// `continues` says that the ids go on from earlier text, such as a plain prompt, so that their first space stays.
  explicit StreamDecoder(Tokenizer tokenizer, bool continues = false)
      : tokenizer_(std::move(tokenizer)), continues_(continues) {}

  /// The text that the id adds. The first bytes of a character wait for the rest.
  std::string add(std::int32_t id);
  /// The bytes that are still waiting.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool continues_;
  std::string held_;
};

}  // namespace tessera
