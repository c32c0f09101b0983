#include "text/tokenizer/stages.hpp"

#include <algorithm>
#include <utility>

namespace tessera::detail {

std::string with_replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  out.reserve(text.size());
  for (std::size_t place = text.find(from); place != std::string_view::npos; place = text.find(from)) {
    out.append(text.substr(0, place)).append(to);
    text.remove_prefix(place + from.size());
  }
  return out += text;
}

std::string Normalizer::apply(std::string_view text) const {
  if (form) return normalized(text, *form);
  if (!literal.empty()) return with_replaced(text, literal, content);
  if (!pattern) return text.empty() ? "" : content + std::string(text);
  std::string out;
  // A pattern must see valid UTF-8.
  for (;; out += token_guard) {
    const std::size_t guard = text.find(token_guard);
    pattern->split(text.substr(0, guard),
                   [&](std::string_view piece, bool is_match) { out += is_match ? content : piece; });
    if (guard == std::string_view::npos) return out;
    text.remove_prefix(guard + 1);
  }
}

void SplitStage::apply(std::string_view text, bool is_first, const Take& take) const {
  const bool adds_space = (prefix == Prefix::always || (prefix == Prefix::first && is_first)) &&
                          !text.starts_with(' ') && !text.starts_with(space);
  if (keeps_spaces || space == " ") return split(adds_space ? " " + std::string(text) : text, is_first, take);
  split((adds_space ? space : "") + with_replaced(text, " ", space), is_first, take);
}

void SplitStage::split(std::string_view text, bool is_first, const Take& take) const {
  if (!pattern) return take(text, is_first);
  const auto pass_on = [&](std::string_view piece) {
    if (!piece.empty()) take(piece, is_first && piece.data() == text.data());
  };
  std::string_view held;  // The piece before, which the next may join.
  bool held_is_match = false;
  pattern->split(text, [&](std::string_view piece, bool is_match) {
    is_match = is_match != inverts;
    if (matches == Matches::removed && is_match) return;
    const bool joins = !held.empty() && is_match != held_is_match &&
                       matches == (is_match ? Matches::merged_with_previous : Matches::merged_with_next);
    if (!joins) pass_on(held);
    held = joins ? std::string_view(held.data(), held.size() + piece.size()) : piece;
    held_is_match = is_match;
  });
  pass_on(held);
}

}  // namespace tessera::detail
