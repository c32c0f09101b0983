#include "text/tokenizer/vocabulary.hpp"

#include <algorithm>
#include <utility>

#include "runtime/refuse.hpp"
#include "text/tokenizer/character_bpe.hpp"

namespace tessera::detail {

TokenizerParts::Token& Vocabulary::claim(std::int32_t id, std::string_view text) {
  if (id >= std::ssize(parts_.tokens)) {
    parts_.tokens.resize(id + 1);
    claimed_.resize(id + 1);
  }
  if (claimed_[id]) refuse(parts_.origin, "the id {} is given to two tokens, of which one is '{}'", id, text);
  claimed_[id] = true;
  return parts_.tokens[id];
}

void Vocabulary::add_model_token(std::string_view spelling, std::int32_t id, std::string bytes) {
  claim(id, spelling).bytes = std::move(bytes);
  model_ids_.emplace(spelling, id);
}

void Vocabulary::add(ListedToken listed) {
  AddedToken& token = listed.token;
  const auto checked = [&](std::string text) {
    if (text.empty() || text.size() > max_added_token_bytes || find_invalid_utf8(text) != std::string::npos) {
      refuse(parts_.origin, "the added token {} has no content of 1 to {} bytes", Json::string(token.text).excerpt(),
             max_added_token_bytes);
    }
    return AddedToken{std::move(text), token.id, token.special, token.strips_left, token.strips_right};
  };
  checked(token.text);
  // As in the tokenizers library, the id that the file gives is ignored.
  const std::optional<std::int32_t> known = id_of(token.text);
  const std::int32_t after_added = added_.empty() ? 0 : added_.rbegin()->first + 1;
  token.id = known.value_or(std::max(static_cast<std::int32_t>(model_ids_.size()), after_added));
  added_ids_[token.text] = token.id;
  std::string spelling = token.text;
  if (listed.normalized) {
    const AddedToken normal = checked(parts_.normalize(token.text)),
                     replaced = checked(parts_.apply_normalizers(token.text));
    parts_.after_normalizing.add(normal);
    parts_.after_replacing.add(replaced);
    if (replaced.text != normal.text) spelling = replaced.text;  // It then stands for the space before it too.
  } else {
    parts_.before_normalizing.add(token);
  }
  (known ? parts_.tokens[token.id] : claim(token.id, token.text)) = {decode_(spelling), token.special};
  added_[token.id] = listed;
}

std::optional<std::int32_t> Vocabulary::id_of(const std::string& text) const {
  if (added_ids_.contains(text)) return added_ids_.at(text);
  return model_ids_.contains(text) ? std::optional(model_ids_.at(text)) : std::nullopt;
}

std::optional<std::int32_t> Vocabulary::id_named(const std::string& name) const {
  const auto text = parts_.named.find(name);
  return text != parts_.named.end() ? id_of(text->second) : std::nullopt;
}

void Vocabulary::take_names(const TokenizerSettings& settings) {
  parts_.named = settings.named;
  for (const auto& [name, text] : settings.default_named) {
    if (id_of(text)) parts_.named.try_emplace(name, text);
  }
  std::erase_if(parts_.named, [](const auto& entry) { return entry.second.empty(); });
  parts_.end_id = id_named("eos_token");
}

void Vocabulary::make_named_special(const TokenizerSettings& settings) {
  std::vector<std::string> texts = settings.extra_special;
  for (const auto& [name, text] : parts_.named) texts.push_back(text);
  for (const std::string& text : texts) {
    const std::optional<std::int32_t> id = id_of(text);
    if (!id) continue;
    ListedToken listed = added_.contains(*id) ? added_.at(*id) : ListedToken{{text}};
    listed.token.special = true;
    add(listed);
  }
}

void Vocabulary::reserve(std::optional<std::int32_t> unknown, bool all) {
  for (const auto& [id, listed] : added_) {
    const std::string& text = listed.token.text;
    // Byte tokens and tokens with a space mark rightly come from text that is spelled differently.
    if (id == unknown || fallback_byte(text)) continue;
    if (listed.token.special || (all && text.find(space_mark) == std::string::npos)) parts_.reserved[id] = text;
  }
}

}  // namespace tessera::detail
