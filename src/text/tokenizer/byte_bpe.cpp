#include "text/tokenizer/byte_bpe.hpp"

#include <algorithm>
#include <utility>

#include "text/unicode.hpp"

namespace tessera::detail {
namespace {

/// The vocabulary spells each byte as a visible character: itself if it is one, and otherwise the next from 256 on.
std::vector<int> bytes_by_spelling() {
  std::vector<int> bytes(256, -1);
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = byte > 0x20 && (byte < 0x7F || byte > 0xA0) && byte != 0xAD;
    (visible ? bytes[byte] : bytes.emplace_back()) = byte;
  }
  return bytes;
}

}  // namespace

std::optional<std::string> byte_level_bytes(std::string_view spelling) {
  static const std::vector<int> spellings = bytes_by_spelling();
  std::string bytes;
  while (!spelling.empty()) {
    const Character next = first_character(spelling);
    if (next.code < 0 || next.code >= std::ssize(spellings) || spellings[next.code] < 0) return std::nullopt;
    bytes += static_cast<char>(spellings[next.code]);
    spelling.remove_prefix(next.size);
  }
  return bytes;
}

ByteBpe::ByteBpe(const std::vector<std::pair<std::string, std::int32_t>>& tokens, Merges merges, bool ignores_merges)
    : merges_(std::move(merges)) {
  byte_ids_.fill(-1);
  words_.reserve(tokens.size());
  for (const auto& [bytes, id] : tokens) {
    if (bytes.size() == 1) byte_ids_[static_cast<unsigned char>(bytes[0])] = id;
    Word& word = words_[bytes];
    word.id = id;
    if (ignores_merges) word.reach = Reach::reached;
  }
}

bool ByteBpe::has_all_bytes() const { return std::ranges::count(byte_ids_, -1) == 0; }

void ByteBpe::encode(std::string_view word, Ids& ids) const {
  const auto whole = words_.find(word);
  const Reach known = whole != words_.end() ? whole->second.reach.load(std::memory_order_relaxed) : Reach::missed;
  if (known == Reach::reached) return ids.push_back(whole->second.id);
  const std::size_t first = ids.size();
  for (const unsigned char byte : word) {
    if (byte_ids_[byte] >= 0) ids.push_back(byte_ids_[byte]);
  }
  merges_.apply(ids, first);
  if (known != Reach::unknown) return;
  const bool reached = ids.size() == first + 1 && ids.back() == whole->second.id;
  whole->second.reach.store(reached ? Reach::reached : Reach::missed, std::memory_order_relaxed);
}

}  // namespace tessera::detail
