#pragma once

#include <cstdint>
#include <optional>

#include "tensor/leg.hpp"
#include "tensor/movement.hpp"

namespace tessera::detail {

/// The way of a rank's tokens to their experts.
///
/// If the experts lie on several hosts, it has two legs, so that a token crosses the network once for each host that
/// needs it. It first goes to the rank there that has its sender's place within a host. That rank relays it to the
/// host's experts, and on the way home adds up their results.
class Route {
 public:
  enum class Legs : std::uint8_t { one, by_host };

  /// Sorts, and starts to exchange the counts.
  Route(const Value& choices, const Form& experts, Legs legs);

  const Form& choices() const { return choices_; }
  const Form& experts() const { return experts_; }
  /// Over which rows are exchanged: the experts' axes, or none if every rank along them has all the tokens.
  const Axes& exchange_axes() const { return exchange_axes_; }

  /// Null if there is only one leg.
  Leg* to_hosts() { return to_hosts_ ? &*to_hosts_ : nullptr; }
  /// The last leg. If there is one before it, the first call sends the choices along that.
  Leg& to_experts();

  ///@{
  /// The whole way, as in `Leg`. The leg between hosts is the one that is under way until the result is asked for. The
  /// route must outlive the result.
  Arrival start_outward(const Array& tokens);
  Arrival start_assignments_outward(const Array& values);
  Arrival start_summing_homeward(const Array& rows);
  ///@}
  /// The inverse of `start_assignments_outward`, with zeros for the assignments that stayed behind.
  Array assignments_home(const Array& rows);

 private:
  Arrival relayed(const Array& tokens, const std::function<Transfer(Leg&, const Array&)>& start_last);

  Form choices_, experts_;
  Axes exchange_axes_;
  Array keys_;
  Leg::Servers on_own_host_;
  std::optional<Leg> to_hosts_, to_experts_;
};

}  // namespace tessera::detail
