#pragma once
// What all transports share: how the ranks' exchanges are matched, and the messages for a missing or failed rank.

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <string>
#include <vector>

#include "tessera/runtime/error.hpp"
#include "tessera/runtime/transport.hpp"

namespace tessera::detail {

/// The sorted ranks of a collective, or the sender, the receiver and -1 for a message. The members' n-th exchanges on
/// one channel belong together.
using Channel = std::vector<int>;

inline Channel channel_of(const Exchange& exchange) {
  Channel channel = exchange.group;
  if (exchange.kind == Collective::send || exchange.kind == Collective::receive) {
    channel.push_back(-1);
  } else {
    std::ranges::sort(channel);
  }
  return channel;
}

inline std::string ended_without_joining(int rank, const Exchange& exchange) {
  return fmt::format("rank {} ended without joining the {}", rank, exchange.describe());
}

inline std::string did_not_join(int rank, const Exchange& exchange, Deadline deadline) {
  return fmt::format("rank {} did not join the {} within {:g} s", rank, exchange.describe(), deadline.count());
}

inline bool is_bad_input(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const InputError&) {
    return true;
  } catch (...) {
    return false;
  }
}

inline std::string rank_failed(int rank, const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return fmt::format("rank {} failed: {}", rank, error.what());
  } catch (...) {
    return fmt::format("rank {} failed: an exception of unknown type", rank);
  }
}

}  // namespace tessera::detail
