#include "formats/config_spelling.hpp"

#include <algorithm>
#include <set>

#include "runtime/letter_case.hpp"

namespace tessera::detail {
namespace {

bool separates_words(char c) { return c == '_' || c == '-' || c == '.'; }

std::string without_separators(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, separates_words);
  return letters;
}

/// Whether one letter after the first is missing, doubled, swapped with the next or, in a long name, wrong.
bool is_typo_of(std::string_view word, std::string_view name) {
  const std::string typed = without_separators(word), meant = without_separators(name);
  if (typed == meant) return true;
  const auto [typed_at, meant_at] = std::ranges::mismatch(typed, meant);
  const std::string_view a(typed_at, typed.end()), b(meant_at, meant.end());
  const auto starts_with_digit = [](std::string_view rest) {
    return !rest.empty() && rest[0] >= '0' && rest[0] <= '9';
  };
  if (typed_at == typed.begin() || (starts_with_digit(b) && a.size() <= b.size())) return false;
  if (a.size() < b.size()) return a == b.substr(1);
  if (starts_with_digit(a)) return false;
  if (a.size() > b.size()) return a[0] == typed_at[-1] && a.substr(1) == b;
  if (a.substr(1) == b.substr(1)) return meant.size() >= 10;
  return a[0] == b[1] && a[1] == b[0] && a.substr(2) == b.substr(2);
}

std::vector<std::string> words_of_key(std::string_view key) {
  std::vector<std::string> words(1);
  for (const char c : lower_case(key)) {
    if (separates_words(c)) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return words;
}

bool leaves_out_words_of(std::string_view word, std::string_view key) {
  const std::vector<std::string> all = words_of_key(key);
  auto next = all.begin();
  for (const std::string& each : words_of_key(word)) {
    next = std::find(next, all.end(), each);
    if (next == all.end()) return false;
    ++next;
  }
  return true;
}

std::string suggest_only_match(std::string_view word, const std::vector<std::string>& names,
                               bool (*matches)(std::string_view, std::string_view)) {
  std::set<std::string> found;
  for (const std::string& name : names) {
    if (matches(word, name)) found.insert(name);
  }
  return found.size() == 1 ? "; did you mean '" + *found.begin() + "'?" : "";
}

}  // namespace

std::string suggest_for_typo(std::string_view word, const std::vector<std::string>& names) {
  return suggest_only_match(word, names, is_typo_of);
}

std::string suggest_for_typed_key(std::string_view word, const std::vector<std::string>& keys) {
  const std::string for_typo = suggest_for_typo(word, keys);
  return for_typo.empty() ? suggest_only_match(word, keys, leaves_out_words_of) : for_typo;
}

}  // namespace tessera::detail
