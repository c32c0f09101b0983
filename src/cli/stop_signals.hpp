#pragma once

namespace tessera::cli {

/// From now on SIGINT and SIGTERM only set a flag. A second SIGINT ends the process at once.
void catch_stop_signals();

/// Whether this process has had one of them.
bool stop_requested();

}  // namespace tessera::cli
