#include "tessera/text/tokenizer.hpp"

#include <array>
#include <bit>
#include <utility>

#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"
#include "text/tokenizer/byte_bpe.hpp"
#include "text/tokenizer/parts.hpp"
#include "text/tokenizer/sentencepiece.hpp"

namespace tessera {

namespace {

std::string bytes_of_id(const detail::TokenizerParts& parts, std::int32_t id) {
  const bool known = id >= 0 && id < std::ssize(parts.tokens) && !parts.tokens[id].bytes.empty();
  return known ? parts.tokens[id].bytes : fmt::format("<{}>", id);
}

/// The number of bytes at the end of `text` that form an incomplete character.
std::size_t unfinished_bytes(std::string_view text) {
  if (text.empty()) return 0;
  const std::string_view last = text.substr(detail::character_start(text, text.size() - 1));
  const auto size = static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(last[0])));
  return size >= 2 && size <= 4 && last.size() < size ? last.size() : 0;
}

}  // namespace

Tokenizer Tokenizer::read(const std::filesystem::path& path) {
  if (!detail::is_folder(path))
    return Tokenizer(detail::is_sentencepiece_file(path) ? detail::read_sentencepiece(path)
                                                         : detail::read_tokenizer(path));
  for (const char* name : {detail::model_files::tokenizer, detail::model_files::sentencepiece}) {
    if (detail::entry_exists(path / name)) return read(path / name);
  }
  detail::refuse(path, "has no tokenizer.json and no tokenizer.model; transformers' save_pretrained writes the first");
}

Tokenizer Tokenizer::bytes() {
  const auto parts = std::make_shared<detail::TokenizerParts>();
  parts->origin = "bytes";
  parts->is_bytes = true;
  std::vector<std::pair<std::string, std::int32_t>> tokens;
  for (int byte = 0; byte < 256; ++byte) {
    tokens.emplace_back(std::string(1, static_cast<char>(byte)), byte);
    parts->tokens.push_back({tokens.back().first});
  }
  parts->model = std::make_unique<detail::ByteBpe>(tokens, detail::Merges(), false);
  return Tokenizer(parts);
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  if (const std::size_t bad = detail::find_invalid_utf8(text); bad != std::string_view::npos) {
    throw InputError(fmt::format("the text to tokenize is not UTF-8 at byte {}", bad));
  }
  std::vector<std::int32_t> ids = options.whole_text ? parts_->prefix : detail::Ids();
  parts_->encode(text, options.special_tokens, ids);
  if (options.whole_text) ids.insert(ids.end(), parts_->suffix.begin(), parts_->suffix.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const std::int32_t> ids) const {
  std::string text;
  for (const std::int32_t id : ids) text += bytes_of_id(*parts_, id);
  if (parts_->strips_first_space && text.starts_with(' ')) text.erase(0, 1);
  return text;
}

std::int64_t Tokenizer::size() const { return std::ssize(parts_->tokens); }
bool Tokenizer::is_special(std::int32_t id) const { return id >= 0 && id < size() && parts_->tokens[id].special; }
std::optional<std::int32_t> Tokenizer::end_id() const { return parts_->end_id; }
bool Tokenizer::is_bytes() const { return parts_->is_bytes; }

std::uint64_t Tokenizer::fingerprint() const {
  std::uint64_t hash = 0;
  for (const auto& token : parts_->tokens) hash = detail::hash_step(detail::hash_text(hash, token.bytes), 256);
  return hash;
}

std::string StreamDecoder::add(std::int32_t id) {
  held_ += std::exchange(continues_, true) ? bytes_of_id(tokenizer_.parts(), id) : tokenizer_.decode(std::array{id});
  std::string whole = held_.substr(0, held_.size() - unfinished_bytes(held_));
  held_.erase(0, whole.size());
  return whole;
}

std::string StreamDecoder::finish() { return std::exchange(held_, {}); }

}  // namespace tessera
