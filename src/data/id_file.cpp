#include "data/id_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>
#include <optional>

#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {

IdFile::IdFile(const InputFile& file)
    : path_(std::filesystem::absolute(file.path())),
      stamp_(stamp_of(file.descriptor())),
      descriptor_(::fcntl(file.descriptor().get(), F_DUPFD_CLOEXEC, 0)) {
  // A corpus may have more files than a process can keep open.
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(descriptor_.get()) > limit.rlim_cur / 2)
    descriptor_.reset();
}

IdFile::Stamp IdFile::stamp_of(const Descriptor& descriptor) const {
  struct stat status{};
  if (::fstat(descriptor.get(), &status) != 0) throw_system_error(path_, "read it", errno);
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

std::uint64_t IdFile::stamp() const { return hash_step(hash_step(stamp_.size, stamp_.seconds), stamp_.nanoseconds); }

void IdFile::read(std::int64_t offset, std::span<std::byte> out) const {
  std::optional<InputFile> opened;
  const Descriptor& descriptor = descriptor_ ? descriptor_ : opened.emplace(path_).descriptor();
  const std::int64_t count = descriptor.read(offset, out);
  if (count < 0) throw_system_error(path_, "read it", errno);
  // A write changes the file's time before its bytes, so an unchanged stamp after the read vouches for them.
  if (count < std::ssize(out) || stamp_of(descriptor) != stamp_) refuse(path_, "has changed since it was opened");
}

}  // namespace tessera::detail
