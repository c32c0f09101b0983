#pragma once
// Hugging Face tokenizers (byte-level BPE and SentencePiece): encoding, decoding and streaming decoding.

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
  /// Whether to add the tokens around a whole text, such as BOS, as `add_special_tokens` does in transformers.
  bool whole_text = true;
};

/// A Hugging Face tokenizer: byte-level BPE, or of the SentencePiece kind. It is cheap to copy, and thread-safe.
class Tokenizer {
 public:
  /// Reads a `tokenizer.json`, a `tokenizer.model` or a folder that has one, with the `tokenizer_config.json` beside
  /// it. An unsupported feature is an `InputError` that names it.
  static Tokenizer read(const std::filesystem::path& path);
  /// The byte tokenizer, whose 256 ids are the byte values.
  static Tokenizer bytes();

  /// The ids of `text`. Throws an `InputError` unless it is UTF-8.
  std::vector<std::int32_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  /// The bytes of the ids, which may end inside a character. An id that has no token is written as `<id>`.
  /// A SentencePiece tokenizer strips the space that it put before a text, so decode pieces with a `StreamDecoder`.
  std::string decode(std::span<const std::int32_t> ids) const;

  /// The vocabulary size: one more than the largest id.
  std::int64_t size() const;
  /// Whether the id is a special (control) token, which stands for no text.
  bool is_special(std::int32_t id) const;
  /// The id of the `eos_token`, if there is one.
  std::optional<std::int32_t> end_id() const;
  /// Whether this is `bytes()`.
  bool is_bytes() const;
  /// A hash of what each id stands for.
  std::uint64_t fingerprint() const;

  /// Internal: the vocabulary and the stages of the pipeline.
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

  /// The text that the id adds. The bytes of an incomplete UTF-8 character are held back until it is complete.
  std::string add(std::int32_t id);
  /// The bytes that `add` still holds back.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool continues_;
  std::string held_;
};

}  // namespace tessera
