#include "tessera/tensor/decoding_cache.hpp"

#include <algorithm>

#include "tessera/runtime/error.hpp"

namespace tessera {

std::int64_t DecodingCache::capacity_for(std::int64_t needed) const {
  const std::int64_t doubled = std::max<std::int64_t>(2 * needed, 256);
  return needed <= expected_length_ ? std::min(doubled, expected_length_) : doubled;
}

std::any& DecodingCache::next_entry() {
  if (taken_ == entries_.size()) {
    if (length_ > 0) refuse_other_pass();
    entries_.emplace_back();
  }
  return entries_[taken_++];
}

void DecodingCache::advance(std::int64_t positions) {
  if (taken_ != entries_.size()) refuse_other_pass();
  taken_ = 0;
  length_ += positions;
}

void DecodingCache::refuse_other_pass() {
  throw InputError(
      "a decoding cache serves one model and one number of rows, and this pass differs from its first or follows one "
      "that failed. Start a new cache.");
}

}  // namespace tessera
