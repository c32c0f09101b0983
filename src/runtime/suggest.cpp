#include "tessera/runtime/suggest.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/letter_case.hpp"

namespace tessera {
namespace {

// Counts insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1), previous(row), before_previous(row);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    before_previous.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) row[j] = std::min(row[j], before_previous[j - 2] + 1);
    }
  }
  return row.back();
}

// Whether `word` is `candidate` with some of its start, its end or its underscored parts left out.
bool is_shortened(std::string_view word, std::string_view candidate) {
  if (word.size() < 3) return false;
  for (std::size_t at = 0; !word.empty();) {
    const std::string_view part = word.substr(0, word.find('_'));
    at = candidate.find(part, at);
    if (at == std::string_view::npos) return false;
    at += part.size();
    word.remove_prefix(std::min(part.size() + 1, word.size()));
  }
  return true;
}

}  // namespace

std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string typed = detail::lower_case(word);
  const std::string* best = nullptr;
  std::size_t best_distance = std::string::npos;
  for (const std::string& candidate : candidates) {
    const std::string meant = detail::lower_case(candidate);
    const std::size_t distance = edit_distance(typed, meant);
    const bool slip = distance <= std::max<std::size_t>(1, std::max(typed.size(), meant.size()) / 3);
    if ((slip || is_shortened(typed, meant)) && distance < best_distance) {
      best = &candidate;
      best_distance = distance;
    }
  }
  return best == nullptr ? "" : "; did you mean '" + *best + "'?";
}

}  // namespace tessera
