#pragma once

#include <cstdint>
#include <optional>

#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// Where each of a rank's assignments of a token to an expert goes.
///
/// A rank sorts its assignments by expert, which makes those for each peer consecutive. Their rows arrive in the order
/// of their senders, and each has its place in the order of the experts.
class Route {
 public:
  /// What is known once the ranks' counts are here.
  struct Counted {
    Communicator::Counts sent, received;                ///< Rows, by member of `exchange_axes`.
    Communicator::Counts sent_runs{}, received_runs{};  ///< Rows, by member and then by expert.
    std::int64_t sent_rows = 0, received_rows = 0;
    Array order;        ///< For each sent row, its assignment.
    Array expert_rows;  ///< For each arrival, its row in the experts' order; none if that is the same.
    Array sizes;        ///< For each of this rank's experts.
  };

  /// Sorts, and starts to exchange the counts.
  Route(const Value& choices, const Form& experts);

  const Form& choices() const { return choices_; }
  const Form& experts() const { return experts_; }
  /// Over which rows are exchanged: the experts' axes, or none if every rank along them has all the tokens.
  const Axes& exchange_axes() const { return exchange_axes_; }
  /// For each assignment, its sent row, or -1 if another rank serves it.
  const Array& places() const { return places_; }
  /// Waits for the counts the first time.
  const Counted& counted();

 private:
  Form choices_, experts_;
  Axes exchange_axes_;
  Array order_, places_, own_counts_;
  std::optional<Transfer> counts_;
  std::optional<Counted> counted_;
};

}  // namespace tessera::detail
