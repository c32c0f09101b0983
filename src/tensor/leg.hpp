#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tessera/runtime/rank.hpp"

namespace tessera::detail {

/// One all-to-all of a dispatch: where each of a rank's assignments of a token to a key, such as an expert, goes.
///
/// A rank sorts its assignments by key, which makes those for each peer consecutive. Their rows arrive in the order of
/// their senders, and each has its place in the order of the keys.
class Leg {
 public:
  /// Who serves which keys. Assignments with other keys stay behind.
  struct Servers {
    Axes axes;
    std::vector<int> members;  ///< Of the group along `axes`, in rising order. They all exchange rows with each other.
    std::int64_t first_key = 0, keys_each = 1;
    std::int64_t key_limit = 0;  ///< A key that is not below it is an error.
  };
  /// What a device without values assumes: that so many assignments are spread evenly over so many keys.
  struct Balance {
    std::int64_t assignments, keys;
  };
  /// What is known once the ranks' counts are here.
  struct Counted {
    Communicator::Counts sent, received;                ///< Rows, by member of the group.
    Communicator::Counts sent_runs{}, received_runs{};  ///< Rows, by member and then by key.
    std::int64_t sent_rows = 0, received_rows = 0;
    Array order{};        ///< For each sent row, its assignment.
    Array expert_rows{};  ///< For each arrival, its row in the keys' order; none if that is the same.
    Array sizes{};        ///< For each of this rank's keys.
  };

  /// Sorts `keys`, which are [tokens, k], and starts to exchange the counts.
  Leg(Rank& rank, const Array& keys, Servers servers, Balance balance);

  const Axes& axes() const { return servers_.axes; }
  /// [tokens, k]: for each assignment its sent row, or -1 if it stays behind.
  const Array& places() const { return places_; }
  /// Waits for the counts the first time.
  const Counted& counted();

  /// The elements of the tokens as [tokens, width].
  Array by_token(const Array& local) const { return local.reshaped({places_.shape()[0], local.shape().back()}); }
  /// Sends a token's row for each of its assignments, times that one's weight if there are weights.
  Transfer start_outward(const Array& tokens, const Array& weights = {});
  /// The same for one value of each assignment, which becomes a row of one element.
  Transfer start_assignments_outward(const Array& values);
  /// Returns rows to the ranks of their tokens, where they lie in the order in which they were sent.
  Transfer start_homeward(const Array& rows);
  /// The sum of each token's rows among those that came home, weighted if there are weights.
  Array summed(const Array& returned, const Array& weights = {}) const;

 private:
  Transfer start_rows(const Array& matrix, std::int64_t divisor, const Array& weights);

  Rank& rank_;
  Servers servers_;
  Balance balance_;
  Array order_, places_, own_counts_;
  std::optional<Transfer> counts_;
  std::optional<Counted> counted_;
};

}  // namespace tessera::detail
