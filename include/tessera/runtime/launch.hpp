#pragma once

#include <functional>

#include "tessera/runtime/rank.hpp"

namespace tessera {

struct LaunchOptions {
  /// Compute threads for this process, which its ranks divide among them; 0 means `available_threads()`.
  int threads = 0;
  /// How long a rank waits in one collective.
  Deadline deadline{600};
};

/// Runs `program` once for each rank of `mesh`, each on its own thread, and returns when all have.
///
/// If a rank throws, the others get a `CommunicationError` with its message from their next collective, and the first
/// exception is thrown again here.
void launch(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program);

inline void launch(const Mesh& mesh, const std::function<void(Rank&)>& program) { launch(mesh, {}, program); }

}  // namespace tessera
