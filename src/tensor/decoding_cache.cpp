#include "tessera/tensor/decoding_cache.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/refuse.hpp"

namespace tessera {

std::int64_t detail::CachedRows::capacity_for(std::int64_t needed) const {
  const std::int64_t doubled = std::max<std::int64_t>(2 * needed, 256);
  return needed <= expected_length ? std::min(doubled, expected_length) : doubled;
}

std::int64_t DecodingCache::capacity_for(std::int64_t needed) const {
  return detail::CachedRows{.expected_length = expected_length_}.capacity_for(needed);
}

std::int64_t DecodingCache::common_length() const {
  std::set<std::int64_t> lengths;
  for (const Sequence sequence : selected_) {
    if (sequence != no_sequence) lengths.insert(length_of(sequence));
  }
  if (lengths.size() <= 1) return length_;
  detail::refuse("DecodingCache", "the selected sequences have {} to {} positions. Give each token's `positions`.",
                 *lengths.begin(), *lengths.rbegin());
}

auto DecodingCache::add_sequence(std::int64_t expected_length) -> Sequence {
  if (sequences_added_ == 0 && length_ > 0)
    detail::refuse("DecodingCache", "a cache that has run without sequences cannot take any. Start a new cache.");
  sequences_[sequences_added_].expected_length = expected_length;
  return sequences_added_++;
}

void DecodingCache::require_sequence(Sequence sequence) const {
  if (!sequences_.contains(sequence))
    detail::refuse("DecodingCache", "the sequence {} was never added, or has been removed", sequence);
}

void DecodingCache::remove_sequence(Sequence sequence) {
  require_sequence(sequence);
  sequences_.erase(sequence);
}

std::int64_t DecodingCache::length_of(Sequence sequence) const {
  if (sequence == no_sequence) return 0;
  require_sequence(sequence);
  return sequences_.at(sequence).length;
}

void DecodingCache::select(std::vector<Sequence> rows) {
  std::set<Sequence> seen;
  std::int64_t longest = 0;
  for (const Sequence sequence : rows) {
    longest = std::max(longest, length_of(sequence));
    if (sequence != no_sequence && !seen.insert(sequence).second)
      detail::refuse("DecodingCache", "the sequence {} is selected for two rows", sequence);
  }
  if (seen.empty()) detail::refuse("DecodingCache", "select at least one sequence");
  selected_ = std::move(rows);
  length_ = longest;
}

std::any& DecodingCache::next_entry() {
  if (taken_ == entries_.size()) {
    if (length_ > 0) refuse_other_pass();
    entries_.emplace_back();
  }
  return entries_[taken_++];
}

std::vector<detail::CachedRows> DecodingCache::next_by_rows(std::int64_t first, std::int64_t count, std::int64_t rows) {
  const std::size_t place = taken_;
  std::any& of_all_rows = next_entry();
  if (sequences_added_ == 0) return {{0, count, &of_all_rows, length_, expected_length_}};
  if (rows != std::ssize(selected_))
    detail::refuse("DecodingCache", "the pass has {} rows, and `select` was given {}", rows, selected_.size());

  std::vector<detail::CachedRows> parts;
  parts.reserve(count);
  for (std::int64_t row = 0; row < count; ++row) {
    detail::CachedRows& part = parts.emplace_back(detail::CachedRows{row, 1});
    const Sequence sequence = selected_[first + row];
    if (sequence == no_sequence) continue;
    part.length = length_of(sequence);
    SequenceState& state = sequences_.at(sequence);
    part.expected_length = state.expected_length;
    part.entry = &state.entries[place];
    if (part.length == 0 || part.entry->has_value()) continue;
    detail::refuse("DecodingCache",
                   "the sequence {} began on another rank than the one that holds row {} of {}. Keep it in one share "
                   "of the rows, and fill the shares to one size with no_sequence.",
                   sequence, first + row, rows);
  }
  return parts;
}

void DecodingCache::advance(std::int64_t positions) {
  if (taken_ != entries_.size()) refuse_other_pass();
  taken_ = 0;
  length_ += positions;
  for (const Sequence sequence : selected_) {
    if (sequence == no_sequence) continue;
    require_sequence(sequence);
    sequences_.at(sequence).length += positions;
  }
}

void DecodingCache::refuse_other_pass() {
  throw InputError(
      "a decoding cache serves one model and one number of rows, and this pass differs from its first or follows one "
      "that failed. Start a new cache.");
}

}  // namespace tessera
