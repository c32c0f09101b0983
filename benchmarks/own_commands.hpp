#pragma once

#include <CLI/CLI.hpp>

#include "placement.hpp"

namespace tessera::bench {

/// `--mesh`, `--device` and `--threads`.
void add_placement(CLI::App& command, Placement& placement);

/// step, product, collectives and operation, which run as they are parsed.
void add_own_commands(CLI::App& app);

}  // namespace tessera::bench
