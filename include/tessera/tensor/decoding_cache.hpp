#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

namespace tessera {
namespace detail {

/// Rows of a pass that share one entry of a `DecodingCache`.
struct CachedRows {
  std::int64_t first = 0, count = 0;  ///< Among this rank's rows.
  std::any* entry = nullptr;          ///< Null for a row without a sequence.
  std::int64_t length = 0, expected_length = 0;

  std::int64_t capacity_for(std::int64_t needed) const;
};

}  // namespace detail

/// One rank's KV cache. It keeps what a model needs of the positions that it has seen: keys and values, recurrent
/// states, and the windows of convolutions. Keys and values that a sliding window has passed are dropped.
///
/// Operations that are given the cache each take its next entry, so every pass must run the same ones in one order, and
/// end with `advance`. A pass that throws spoils it, and so does a change to the weights.
///
/// By default every pass continues the same rows, which have one length. For continuous batching, add sequences, and
/// `select` those that a pass continues. Each has a length and memory of its own.
class DecodingCache {
 public:
  using Sequence = std::int64_t;               ///< The number that `add_sequence` gave.
  static constexpr Sequence no_sequence = -1;  ///< Selects a row that only fills the batch. Its results mean nothing.

  /// Entries grow by doubling, but not past `expected_length` until they must.
  explicit DecodingCache(std::int64_t expected_length = 0) : expected_length_(expected_length) {}
  DecodingCache(const DecodingCache&) = delete;
  DecodingCache& operator=(const DecodingCache&) = delete;
  ///@{
  /// The entries move with it. It cannot be copied.
  DecodingCache(DecodingCache&&) noexcept = default;
  DecodingCache& operator=(DecodingCache&&) noexcept = default;
  ///@}
  ~DecodingCache() = default;

  /// The number of positions before the current pass. Among selected sequences, it is that of the longest.
  std::int64_t length() const { return length_; }
  /// The same, for code that counts every row's positions from it. Throws `InputError` if the rows' lengths differ.
  std::int64_t common_length() const;
  /// How many positions to make room for, when `needed` do not fit.
  std::int64_t capacity_for(std::int64_t needed) const;

  /// Starts an empty sequence. `expected_length` is as in the constructor.
  Sequence add_sequence(std::int64_t expected_length = 0);
  /// Frees a sequence's memory. Select the rows again before the next pass.
  void remove_sequence(Sequence sequence);
  /// The number of positions that a sequence has. It is 0 for `no_sequence`.
  std::int64_t length_of(Sequence sequence) const;
  /// Names the sequence of each row of the next passes, over all ranks. A sequence's entries stay on the ranks that
  /// held its first row, so its later rows must lie there too.
  void select(std::vector<Sequence> rows);
  /// What `select` was last given. It is empty in a cache without sequences.
  const std::vector<Sequence>& selected() const { return selected_; }

  /// The next entry, which the first pass finds as `Entry{}`. Throws `InputError` if that pass took another type here.
  /// All sequences share it.
  template <class Entry>
  Entry& next() {
    return entry_as<Entry>(next_entry());
  }
  /// Internal: the next entry, for the `count` rows from `first` that this rank holds of a batch of `rows`.
  std::vector<detail::CachedRows> next_by_rows(std::int64_t first, std::int64_t count, std::int64_t rows);
  /// Internal: `entry` with its type, as `next` gives it.
  template <class Entry>
  static Entry& entry_as(std::any& entry) {
    if (!entry.has_value()) entry.emplace<Entry>();
    if (auto* typed = std::any_cast<Entry>(&entry)) return *typed;
    refuse_other_pass();
  }
  /// Internal: makes `length` answer as if a longer sequence were selected too.
  void overstate_length() { ++length_; }

  /// Ends a pass over so many new positions.
  void advance(std::int64_t positions);

  /// Throws the `InputError` for a pass that does not fit the entries.
  [[noreturn]] static void refuse_other_pass();

 private:
  struct SequenceState {
    std::int64_t length = 0, expected_length = 0;
    std::map<std::size_t, std::any> entries{};  // By their place in `entries_`.
  };

  std::any& next_entry();
  void require_sequence(Sequence sequence) const;

  std::deque<std::any> entries_;
  std::size_t taken_ = 0;
  std::int64_t length_ = 0;
  std::int64_t expected_length_;
  std::map<Sequence, SequenceState> sequences_;
  Sequence sequences_added_ = 0;
  std::vector<Sequence> selected_;
};

}  // namespace tessera
