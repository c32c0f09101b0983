#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <deque>

namespace tessera {

/// One rank's KV cache. It keeps what a model needs of the positions that it has seen: keys and values, recurrent
/// states, and the windows of convolutions. Keys and values that a sliding window has passed are dropped.
///
/// Operations that are given the cache each take its next entry, so every pass must run the same ones in one order, and
/// end with `advance`. A pass that throws spoils it, and so does a change to the weights.
class DecodingCache {
 public:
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

  /// The number of positions before the current pass.
  std::int64_t length() const { return length_; }
  /// How many positions to make room for, when `needed` do not fit.
  std::int64_t capacity_for(std::int64_t needed) const;

  /// The next entry, which the first pass finds as `Entry{}`. Throws `InputError` if that pass took another type here.
  template <class Entry>
  Entry& next() {
    std::any& entry = next_entry();
    if (!entry.has_value()) entry.emplace<Entry>();
    if (auto* typed = std::any_cast<Entry>(&entry)) return *typed;
    refuse_other_pass();
  }

  /// Ends a pass over so many new positions.
  void advance(std::int64_t positions);

  /// Throws the `InputError` for a pass that does not fit the entries.
  [[noreturn]] static void refuse_other_pass();

 private:
  std::any& next_entry();

  std::deque<std::any> entries_;
  std::size_t taken_ = 0;
  std::int64_t length_ = 0;
  std::int64_t expected_length_;
};

}  // namespace tessera
