#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace tessera::detail {

/// The rules of byte-pair encoding: which neighbours become which token, and in what order.
class Merges {
 public:
  /// Adds a merge, ranked after all earlier ones.
  void add(std::int32_t left, std::int32_t right, std::int32_t result);

  /// Merges the ids from `first` on: always the pair of the lowest rank, and of those the leftmost.
  void apply(std::vector<std::int32_t>& ids, std::size_t first) const;

  template <class Visit>
  void for_each_pair(const Visit& visit) const {
    for (const auto& [key, rule] : rules_) visit(static_cast<std::int32_t>(key >> 32), static_cast<std::int32_t>(key));
  }

 private:
  static constexpr std::uint32_t no_rank = UINT32_MAX;

  struct Rule {
    std::uint32_t rank = no_rank;
    std::int32_t result = -1;
  };
  class LongWord;

  Rule rule_for(std::int32_t left, std::int32_t right) const;

  std::unordered_map<std::uint64_t, Rule> rules_;
  std::uint32_t added_ = 0;
};

}  // namespace tessera::detail
