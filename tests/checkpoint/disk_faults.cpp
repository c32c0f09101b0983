// Preloaded into `tessera`, so that a fault strikes at an exact place in a save instead of after a guessed delay.
//
//   KILL_AT_MOMENT=N  sends SIGKILL at the N-th moment of work on a partial checkpoint. The moments are each flush,
//                     rename and removal, and the middle of every sixteenth write.
//   DISK_FULL_FOR=S   fails each write to a file whose path holds S.
//   TERM_AT_TEXT=S    sends SIGTERM when S is written with stdio.
//   KILL_AT_CHANGE=N  sends SIGKILL before the N-th change to any folder's entries.
//   NO_LINKS=1        refuses to make links, as FAT and mounted buckets do.
//   DISK_FREE=N       reports so many free bytes.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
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
std::atomic<long> changes = 0;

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

template <class... Arguments>
int change(long call, Arguments... arguments) {
  const char* fatal = std::getenv("KILL_AT_CHANGE");
  if (fatal != nullptr && ++changes == std::strtol(fatal, nullptr, 10)) kill(getpid(), SIGKILL);
  if ((call != SYS_linkat && call != SYS_symlinkat) || std::getenv("NO_LINKS") == nullptr)
    return static_cast<int>(syscall(call, arguments...));
  errno = EPERM;
  return -1;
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

size_t fwrite(const void* bytes, size_t size, size_t count, FILE* stream) {
  const char* text = std::getenv("TERM_AT_TEXT");
  if (text != nullptr && memmem(bytes, size * count, text, std::strlen(text)) != nullptr) raise(SIGTERM);
  flockfile(stream);
  const size_t written = (fwrite_unlocked)(bytes, size, count, stream);
  funlockfile(stream);
  return written;
}

int fsync(int descriptor) {
  if (path_holds(descriptor, partial)) pass_moment();
  return static_cast<int>(syscall(SYS_fsync, descriptor));
}

int rename(const char* from, const char* to) noexcept {
  if (std::strstr(from, partial) != nullptr) pass_moment();
  return change(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int unlinkat(int folder, const char* name, int flags) noexcept {
  if (path_holds(folder, partial)) pass_moment();
  return change(SYS_unlinkat, folder, name, flags);
}

int unlink(const char* path) noexcept { return change(SYS_unlinkat, AT_FDCWD, path, 0); }
int rmdir(const char* path) noexcept { return change(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR); }
int remove(const char* path) noexcept {
  return unlink(path) == 0 ? 0
         : errno == EISDIR ? static_cast<int>(syscall(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR))
                           : -1;
}
int mkdir(const char* path, mode_t mode) noexcept { return change(SYS_mkdirat, AT_FDCWD, path, mode); }
int link(const char* from, const char* to) noexcept { return change(SYS_linkat, AT_FDCWD, from, AT_FDCWD, to, 0); }
int symlink(const char* target, const char* path) noexcept { return change(SYS_symlinkat, target, AT_FDCWD, path); }

int statvfs(const char* /*path*/, struct statvfs* disk) noexcept {
  const char* available = std::getenv("DISK_FREE");
  *disk = {};
  disk->f_frsize = 1;
  disk->f_blocks = disk->f_bavail = available != nullptr ? std::strtoul(available, nullptr, 10) : 1UL << 40;
  return 0;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
