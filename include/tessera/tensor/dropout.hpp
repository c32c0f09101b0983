#pragma once
// Dropout without hidden state. Its mask is a function of a key and of each element's place in the whole tensor, so it
// is the same on any mesh and device, under `remat`, and after resuming.

#include <cstdint>
#include <string_view>

#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {

/// Decides one dropout mask. Only a `RandomStream` makes one, so every key names a step, a place and a layer.
class RandomKey {
 public:
  /// The key as a number, which can also seed `random_normal`.
  std::uint64_t seed() const { return seed_; }

 private:
  friend class RandomStream;
  explicit RandomKey(std::uint64_t seed) : seed_(seed) {}

  std::uint64_t seed_;
};

/// The randomness of one forward pass. Every rank makes it from the same numbers.
class RandomStream {
 public:
  /// `seed` is the run's. The passes of a step that accumulates gradients each need their own `microbatch`.
  RandomStream(std::uint64_t seed, std::int64_t step, std::int64_t microbatch = 0);

  /// The key of one use, such as `key("attention", layer)`. Keys that differ in anything give unrelated masks.
  RandomKey key(std::string_view place, std::int64_t layer) const;

 private:
  std::uint64_t state_;
};

namespace detail {

Value dropout(const Value& x, float rate, std::uint64_t seed);

}  // namespace detail

/// Multiplies each element by 0 with the probability `rate`, and otherwise by `1 / (1 - rate)`. A rate of 0 costs
/// nothing. Any layout is kept, and the mask is not stored: the backward pass draws it again.
template <Real T, class Spec>
ShardedTensor<T, Spec> dropout(const ShardedTensor<T, Spec>& x, float rate, const RandomKey& key) {
  return ShardedTensor<T, Spec>(detail::trusted, detail::dropout(x.untyped(), rate, key.seed()));
}

}  // namespace tessera
