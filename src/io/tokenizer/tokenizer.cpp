#include "tessera/io/tokenizer.hpp"

#include "io/file.hpp"
#include "io/model_files.hpp"
#include "io/tokenizer/parts.hpp"
#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"

namespace tessera {

Tokenizer Tokenizer::read(const std::filesystem::path& path) {
  if (!detail::is_folder(path)) return Tokenizer(detail::read_tokenizer(path));
  if (!detail::entry_exists(path / detail::model_files::tokenizer)) {
    detail::refuse(
        path,
        "has no tokenizer.json, and no other form of a tokenizer is read; transformers' save_pretrained writes one");
  }
  return Tokenizer(detail::read_tokenizer(path / detail::model_files::tokenizer));
}

Tokenizer Tokenizer::bytes() {
  const auto parts = std::make_shared<detail::TokenizerParts>();
  parts->origin = "bytes";
  parts->is_bytes = true;
  for (int byte = 0; byte < 256; ++byte) {
    parts->tokens.push_back({std::string(1, static_cast<char>(byte))});
    parts->byte_ids[byte] = byte;
  }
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
  for (const std::int32_t id : ids) {
    const bool known = id >= 0 && id < size() && !parts_->tokens[id].bytes.empty();
    text += known ? parts_->tokens[id].bytes : fmt::format("<{}>", id);
  }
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

}  // namespace tessera
