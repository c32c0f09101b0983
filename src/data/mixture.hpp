#pragma once
// The order in which the sources of a data mixture are sampled. Saved runs depend on this exact order.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

#include "data/shuffle.hpp"

namespace tessera::detail {

/// Which source gives each row of an endless stream. They take turns as evenly as their weights allow, so that every
/// batch has nearly the right shares.
class Mixture {
 public:
  struct Turn {
    std::size_t source = 0;
    std::int64_t earlier = 0;  ///< How many rows that source has given before.
  };

  /// Weights must be positive. Shares are rounded to multiples of 1/55440, which 1 to 12 all divide, but never to 0.
  explicit Mixture(const std::vector<double>& weights) {
    const double largest = std::ranges::max(weights);
    double total = 0;
    for (const double weight : weights) total += weight / largest;
    std::int64_t divisor = 0;
    for (const double weight : weights) {
      divisor = std::gcd(
          divisor, quotas_.emplace_back(std::max<std::int64_t>(1, std::llround(weight / largest / total * 55440))));
    }
    for (std::size_t source = 0; source < quotas_.size(); ++source) {
      quotas_[source] /= divisor;
      for (std::int64_t i = 0; i < quotas_[source]; ++i) period_.push_back({source, i});
    }
    // A source's turns lie at the middles of equal parts of the period.
    std::ranges::stable_sort(period_, [this](Turn a, Turn b) {
      return (2 * a.earlier + 1) * quotas_[b.source] < (2 * b.earlier + 1) * quotas_[a.source];
    });
  }

  Turn at(std::int64_t place) const {
    const Turn turn = period_[place % std::ssize(period_)];
    return {turn.source, place / std::ssize(period_) * quotas_[turn.source] + turn.earlier};
  }

 private:
  std::vector<std::int64_t> quotas_;
  std::vector<Turn> period_;
};

/// The row at `place` of a run's endless stream. `first_of` gives a source's first row, and after the last `rows`.
template <class FirstOf>
std::int64_t row_in_stream(std::int64_t place, std::int64_t rows, const std::optional<Mixture>& mixture,
                           const FirstOf& first_of, std::optional<std::uint64_t> shuffle_seed) {
  if (!mixture) return row_in_epochs(place, rows, 0, shuffle_seed);
  const auto [source, earlier] = mixture->at(place);
  return first_of(source) + row_in_epochs(earlier, first_of(source + 1) - first_of(source), source, shuffle_seed);
}

}  // namespace tessera::detail
