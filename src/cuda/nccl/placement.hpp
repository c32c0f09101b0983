#pragma once

#include <span>
#include <string>
#include <vector>

#include "tessera/runtime/mesh.hpp"

namespace tessera::detail::cuda {

/// The rank of each process, given its node's name. In whatever order they were launched, ranks that differ only along
/// `expert` and `tensor` share a node if they fit; otherwise ranks that differ only along `tensor` do.
std::vector<int> place_ranks(const Mesh& mesh, std::span<const std::string> nodes);

}  // namespace tessera::detail::cuda
