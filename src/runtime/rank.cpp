#include "tessera/runtime/rank.hpp"

#include <fmt/format.h>

#include <utility>

#include "runtime/peerless_transport.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {

using detail::PeerlessTransport;

Rank::Rank() : Rank(Mesh(), 0, make_cpu_device(available_threads()), std::make_unique<PeerlessTransport>()) {}

Rank::Rank(Mesh mesh, int index, std::unique_ptr<Device> device, std::unique_ptr<detail::Transport> transport)
    : mesh_(std::move(mesh)),
      index_(index),
      device_(std::move(device)),
      communicator_(mesh_, index, *device_, std::move(transport)) {
  if (index < 0 || index >= mesh_.size()) {
    throw InputError(fmt::format("the mesh {} has no rank {}", to_string(mesh_), index));
  }
}

Rank Rank::dry_run(const Mesh& mesh, int index) {
  return {mesh, index, make_shape_device(), std::make_unique<PeerlessTransport>()};
}

void Rank::barrier() {
  communicator_.all_reduce(device_->full(DType::int32, {1}, 0), mesh_.active_axes()).wait();
  device_->synchronize();
}

}  // namespace tessera
