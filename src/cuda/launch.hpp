#pragma once
// Between `launch` and its CUDA half, or the stand-in for that. It needs none of NVIDIA's headers.

#include <functional>
#include <memory>

#include "tessera/runtime/owned_rank.hpp"

namespace tessera::detail::cuda {

using Program = std::function<void(Rank&)>;

/// Runs `program` on a GPU of its own for each of `hosts`' ranks, which are threads or processes on CPUs.
void launch_through(const std::function<void(const LaunchOptions&, const Program&)>& hosts,
                    const LaunchOptions& options, const Program& program);

/// The same for one rank that the caller keeps. `host` makes its rank on the CPU.
std::unique_ptr<Membership> join_through(const std::function<std::unique_ptr<Membership>(const LaunchOptions&)>& host,
                                         const LaunchOptions& options);

/// `launch` with a GPU for each rank.
void launch_on_gpus(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program);

}  // namespace tessera::detail::cuda
