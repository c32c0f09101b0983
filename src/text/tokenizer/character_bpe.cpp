#include "text/tokenizer/character_bpe.hpp"

#include <algorithm>
#include <utility>

#include "runtime/parse_number.hpp"
#include "text/unicode.hpp"

namespace tessera::detail {

std::optional<char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling.find_first_not_of("0123456789ABCDEF", 3) != 5 ||
      spelling[5] != '>')
    return std::nullopt;
  return static_cast<char>(parse_number<int>(spelling.substr(3, 2), 16).value_or(0));
}

CharacterBpe::CharacterBpe(const std::unordered_map<std::string_view, std::int32_t>& vocabulary, Merges merges,
                           Options options)
    : options_(options), merges_(std::move(merges)) {
  byte_ids_.fill(-1);
  for (const auto& [spelling, id] : vocabulary) {
    if (id >= std::ssize(edges_)) edges_.resize(id + 1);
    if (spelling.empty()) continue;
    const Character first = first_character(spelling);
    edges_[id] = {first.code, last_character(spelling).code};
    if (first.size == spelling.size()) character_ids_[first.code] = id;
    if (const auto byte = fallback_byte(spelling); byte && options.byte_fallback)
      byte_ids_[static_cast<unsigned char>(*byte)] = id;
    if (options.ignores_merges) whole_words_.emplace(spelling, id);
  }
  merges_.for_each_pair([&](std::int32_t left, std::int32_t right) { joints_.insert(joint(left, right)); });
}

std::uint64_t CharacterBpe::joint(std::int32_t left, std::int32_t right) const {
  return static_cast<std::uint64_t>(edges_[left].last) << 32 | static_cast<std::uint32_t>(edges_[right].first);
}

void CharacterBpe::encode(std::string_view word, Ids& ids) const {
  if (options_.ignores_merges) {
    if (const auto whole = whole_words_.find(std::string(word)); whole != whole_words_.end())
      return ids.push_back(whole->second);
  }
  std::size_t run = ids.size();
  const auto append = [&](std::int32_t id) {
    if (ids.size() > run && !joints_.contains(joint(ids.back(), id))) {
      merges_.apply(ids, run);
      run = ids.size();
    }
    ids.push_back(id);
  };
  // As in the tokenizers library, an unknown token waits for the next known character, even past tokens of bytes.
  std::optional<std::int32_t> unknown;
  while (!word.empty()) {
    const Character next = first_character(word);
    const std::string_view bytes = word.substr(0, next.size);
    word.remove_prefix(next.size);
    if (const auto known = character_ids_.find(next.code); known != character_ids_.end()) {
      if (const auto waiting = std::exchange(unknown, std::nullopt)) append(*waiting);
      append(known->second);
    } else if (std::ranges::all_of(bytes, [&](unsigned char byte) { return byte_ids_[byte] >= 0; })) {
      for (const unsigned char byte : bytes) append(byte_ids_[byte]);
    } else {
      if (unknown && !options_.fuses_unknowns) append(*unknown);
      unknown = options_.unknown;
    }
  }
  if (unknown) append(*unknown);
  merges_.apply(ids, run);
}

}  // namespace tessera::detail
