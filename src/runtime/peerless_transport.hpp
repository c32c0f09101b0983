#pragma once

#include "tessera/runtime/transport.hpp"

namespace tessera::detail {

/// A transport that leaves every output unset, so it suits only a device without values, or a mesh of one.
class PeerlessTransport final : public Transport {
 public:
  std::unique_ptr<Request> start(Exchange /*exchange*/, Device& /*device*/) override { return nullptr; }
  bool maps_rows() const override { return true; }  // Like the thread transport.
};

}  // namespace tessera::detail
