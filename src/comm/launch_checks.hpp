#pragma once
// The checks that all kinds of launch share.

#include "tessera/runtime/launch.hpp"

namespace tessera::detail {

/// Throws `InputError` unless the options suit a process that runs `ranks_here` ranks.
void check_launch(const LaunchOptions& options, int ranks_here);

/// Throws `InputError` unless there is one process for each rank.
void check_process_count(const Mesh& mesh, int processes);

}  // namespace tessera::detail
