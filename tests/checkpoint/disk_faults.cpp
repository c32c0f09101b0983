// Preloaded into `tessera`, so that a fault strikes at an exact place in a save instead of after a guessed delay.
//
//   KILL_AT_MOMENT=N  sends SIGKILL at the N-th moment of work on a partial checkpoint. The moments are each flush,
//                     rename and removal, and the middle of every sixteenth write.
//   DISK_FULL_FOR=S   fails each write to a file whose path holds S.

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr const char* partial = "partial-step-";

std::atomic<long> moments = 0;
std::atomic<long> writes = 0;

bool path_holds(int descriptor, const char* text) {
  char link[32];
  char path[PATH_MAX] = {};
  std::snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof path - 1) > 0 && std::strstr(path, text) != nullptr;
}

void pass_moment() {
  const char* fatal = std::getenv("KILL_AT_MOMENT");
  if (fatal != nullptr && ++moments == std::strtol(fatal, nullptr, 10)) kill(getpid(), SIGKILL);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved ones.
extern "C" {

ssize_t write(int descriptor, const void* bytes, size_t count) {
  if (const char* full = std::getenv("DISK_FULL_FOR"); full != nullptr && path_holds(descriptor, full)) {
    errno = ENOSPC;
    return -1;
  }
  if (!path_holds(descriptor, partial) || ++writes % 16 != 0) return syscall(SYS_write, descriptor, bytes, count);
  const ssize_t written = syscall(SYS_write, descriptor, bytes, (count + 1) / 2);
  pass_moment();
  return written;
}

int fsync(int descriptor) {
  if (path_holds(descriptor, partial)) pass_moment();
  return static_cast<int>(syscall(SYS_fsync, descriptor));
}

int rename(const char* from, const char* to) noexcept {
  if (std::strstr(from, partial) != nullptr) pass_moment();
  return static_cast<int>(syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0));
}

int unlinkat(int folder, const char* name, int flags) noexcept {
  if (path_holds(folder, partial)) pass_moment();
  return static_cast<int>(syscall(SYS_unlinkat, folder, name, flags));
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
