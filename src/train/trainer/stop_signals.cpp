#include "train/trainer/stop_signals.hpp"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace tessera::detail {
namespace {

std::atomic<bool> requested = false;
static_assert(decltype(requested)::is_always_lock_free, "a signal handler may set it");

void catch_signal(int number, int flags) {
  struct sigaction action{};
  action.sa_handler = [](int /*number*/) { requested = true; };
  action.sa_flags = SA_RESTART | flags;
  sigemptyset(&action.sa_mask);
  sigaction(number, &action, nullptr);
}

}  // namespace

void catch_stop_signals() {
  catch_signal(SIGINT, static_cast<int>(SA_RESETHAND));
  // A scheduler and a launcher may each send SIGTERM, and the second must not cut the save short.
  for (const int number : {SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU}) catch_signal(number, 0);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) catch_signal(SIGHUP, 0);  // Under nohup it stays ignored.
  std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C also ends a `tee` that reads the progress, and the save must outlast it.
}

bool stop_requested() { return requested; }

}  // namespace tessera::detail
