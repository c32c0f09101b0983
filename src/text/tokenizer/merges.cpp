#include "text/tokenizer/merges.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <queue>
#include <span>

namespace tessera::detail {
namespace {

std::uint64_t key_of_pair(std::int32_t left, std::int32_t right) {
  return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
}

}  // namespace

/// Works through the ranks in order, with a list of places for each. One heap of all places would spend most of its
/// time waiting for memory.
class Merges::LongWord {
 public:
  LongWord(const Merges& merges, std::span<std::int32_t> ids) : merges_(merges), ids_(ids), links_(ids.size()) {
    for (std::size_t place = 0; place < ids.size(); ++place) links_[place] = {place - 1, place + 1, {}};
    for (std::size_t place = 0; place < ids.size(); ++place) consider(place);
  }

  /// Leaves -1 where a token has become part of its left neighbour.
  void run() {
    while (!later_.empty()) {
      auto bucket = later_.extract(later_.begin());
      first_later_ = bucket.key() + 1;
      if (!std::ranges::is_sorted(bucket.mapped())) std::ranges::stable_sort(bucket.mapped());
      for (const std::size_t place : bucket.mapped()) {
        merge(bucket.key(), place);
        while (!overdue_.empty()) {
          const auto [rank, where] = overdue_.top();
          overdue_.pop();
          merge(rank, where);
        }
      }
    }
  }

 private:
  struct Link {
    std::size_t previous, next;  // Past the word's size at either end.
    Rule rule;                   // The merge with the next token.
  };
  using Candidate = std::pair<std::uint32_t, std::size_t>;

  void consider(std::size_t place) {
    if (place >= ids_.size()) return;
    Link& link = links_[place];
    link.rule = link.next < ids_.size() ? merges_.rule_for(ids_[place], ids_[link.next]) : Rule{};
    if (link.rule.rank == no_rank) return;
    // Vocabularies that were converted from ranked tokens have merges whose result starts an earlier one.
    if (link.rule.rank < first_later_) return overdue_.emplace(link.rule.rank, place);
    later_[link.rule.rank].push_back(place);
  }

  void merge(std::uint32_t rank, std::size_t place) {
    Link& link = links_[place];
    if (link.rule.rank != rank) return;
    ids_[place] = link.rule.result;
    ids_[link.next] = -1;
    links_[link.next].rule = {};
    link.next = links_[link.next].next;
    if (link.next < ids_.size()) links_[link.next].previous = place;
    consider(link.previous);
    consider(place);
  }

  const Merges& merges_;
  std::span<std::int32_t> ids_;
  std::vector<Link> links_;
  std::map<std::uint32_t, std::vector<std::size_t>> later_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> overdue_;
  std::uint32_t first_later_ = 0;
};

void Merges::add(std::int32_t left, std::int32_t right, std::int32_t result) {
  rules_[key_of_pair(left, right)] = {added_++, result};
}

Merges::Rule Merges::rule_for(std::int32_t left, std::int32_t right) const {
  const auto found = rules_.find(key_of_pair(left, right));
  return found != rules_.end() ? found->second : Rule{};
}

void Merges::apply(std::vector<std::int32_t>& ids, std::size_t first) const {
  std::array<Rule, 48> rules;
  const std::span<std::int32_t> word = std::span(ids).subspan(first);
  if (word.size() < 2 || rules_.empty()) return;
  if (word.size() > rules.size()) {
    LongWord(*this, word).run();
    ids.erase(std::remove(ids.begin() + static_cast<std::ptrdiff_t>(first), ids.end(), -1), ids.end());
    return;
  }
  std::size_t pairs = word.size() - 1;
  for (std::size_t i = 0; i < pairs; ++i) rules[i] = rule_for(word[i], word[i + 1]);
  while (pairs > 0) {
    const std::size_t best =
        std::ranges::min_element(rules.begin(), rules.begin() + pairs, {}, &Rule::rank) - rules.begin();
    if (rules[best].rank == no_rank) break;
    word[best] = rules[best].result;
    for (std::size_t i = best + 1; i < pairs; ++i) {
      word[i] = word[i + 1];
      rules[i] = rules[i + 1];
    }
    if (best < --pairs) rules[best] = rule_for(word[best], word[best + 1]);
    if (best > 0) rules[best - 1] = rule_for(word[best - 1], word[best]);
  }
  ids.resize(first + pairs + 1);
}

}  // namespace tessera::detail
