#include "formats/output/log_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <optional>

#include "formats/output/places.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

/// Opening such a path anew would write at another position than the shell and the process's own printing do.
std::optional<int> inherited_descriptor(const std::filesystem::path& path) {
  if (path.parent_path() == "/dev/fd" || path.parent_path() == "/proc/self/fd")
    return parse_number<int>(path.filename().string());
  struct stat named{}, own{};
  if (::stat(path.c_str(), &named) != 0 || S_ISCHR(named.st_mode)) return std::nullopt;
  for (const int number : {STDOUT_FILENO, STDERR_FILENO}) {
    if (::fstat(number, &own) == 0 && own.st_dev == named.st_dev && own.st_ino == named.st_ino) return number;
  }
  return std::nullopt;
}

}  // namespace

bool LogFile::is_stream(const std::filesystem::path& path) {
  std::error_code ignored;
  return inherited_descriptor(path) || std::filesystem::is_other(path, ignored);
}

LogFile::LogFile(std::filesystem::path path) : path_(std::move(path)), is_stream_(is_stream(path_)) {
  if (!is_stream_) require_free_file(path_);
  const std::optional<int> inherited = inherited_descriptor(path_);
  descriptor_.reset(inherited ? ::fcntl(*inherited, F_DUPFD_CLOEXEC, 0)
                              : ::open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (!descriptor_) throw_system_error(path_, "create it", errno);
  if (!is_stream_ && !try_lock(descriptor_, path_)) refuse(path_, "another run is writing to this file");
}

void LogFile::append(std::string_view bytes) const {
  if (!descriptor_.write(std::as_bytes(std::span(bytes)))) throw_system_error(path_, "write it", errno);
}

void LogFile::cut(std::int64_t size) const {
  if (!is_stream_ && ::ftruncate(descriptor_.get(), size) != 0) throw_system_error(path_, "shorten it", errno);
}

void LogFile::sync() const {
  if (!is_stream_ && ::fsync(descriptor_.get()) != 0) throw_system_error(path_, "flush it", errno);
}

}  // namespace tessera::detail
