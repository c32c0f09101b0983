#pragma once

namespace tessera::detail {

/// From now on SIGINT, SIGTERM, SIGHUP and the warnings that schedulers send (SIGUSR1, SIGUSR2, SIGXCPU) only set a
/// flag, and SIGPIPE is ignored. A second SIGINT ends the process at once.
void catch_stop_signals();

/// Whether this process has had one of them.
bool stop_requested();

}  // namespace tessera::detail
