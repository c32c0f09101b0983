#include "formats/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace fs = std::filesystem;

void throw_system_error(const fs::path& path, std::string_view action, int code) {
  const std::string message =
      fmt::format("{}: cannot {}: {}", path.string(), action, std::generic_category().message(code));
  for (const int wrong_path : {ENOENT, ENOTDIR, EISDIR, EEXIST, EACCES, EPERM, EROFS, ELOOP, ENAMETOOLONG}) {
    if (code == wrong_path) throw InputError(message);
  }
  throw Error(message);
}

std::int64_t Descriptor::read(std::int64_t offset, std::span<std::byte> out) const {
  std::int64_t done = 0;
  while (done < std::ssize(out)) {
    const auto count = ::pread(number_, out.data() + done, out.size() - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return count < 0 ? -1 : done;
    done += count;
  }
  return done;
}

bool Descriptor::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const auto count = ::write(number_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes = bytes.subspan(count);
  }
  return true;
}

bool Descriptor::reset(int number) {
  if (number >= 0 && number <= STDERR_FILENO) {
    const int standard = number;
    number = ::fcntl(standard, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    ::close(standard);
  }
  const int old = std::exchange(number_, number);
  return old < 0 || ::close(old) == 0;
}

InputFile::InputFile(fs::path path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a named pipe would wait for its writer.
  descriptor_.reset(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!descriptor_ || ::fstat(descriptor_.get(), &status) != 0) {
    const int code = errno;
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(path_, not_a_link);
    if (code == ENOENT && !not_a_link) refuse(path_, "is a link to {}, which does not exist", target.string());
    throw_system_error(path_, "open it", code);
  }
  if (S_ISDIR(status.st_mode)) refuse(path_, "is a folder, not a file");
  if (!S_ISREG(status.st_mode)) refuse(path_, "is a pipe or a device; save its contents to a file first");
  size_ = status.st_size;
}

void InputFile::read(std::int64_t offset, std::span<std::byte> out) const {
  const std::int64_t count = descriptor_.read(offset, out);
  if (count < 0) throw_system_error(path_, "read it", errno);
  if (count < std::ssize(out))
    refuse(path_, "has no byte {}, though it had {} bytes when it was opened", offset + count, size_);
}

std::string InputFile::read_text(std::int64_t offset, std::int64_t count) const {
  std::string text(std::max<std::int64_t>(std::min(count, size_ - offset), 0), '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

SharedBytes InputFile::map() const {
  if (size_ == 0) return {};
  const auto size = static_cast<std::size_t>(size_);
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_.get(), 0);
  if (start == MAP_FAILED) throw_system_error(path_, "map it", errno);
  return {std::shared_ptr<void>(start, [size](void* mapping) { ::munmap(mapping, size); }),
          {static_cast<const char*>(start), size}};
}

void InputFile::sync() const {
  if (::fsync(descriptor_.get()) != 0) throw_system_error(path_, "flush it", errno);
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path_, ignored);
  if (!path_.has_filename() || (fs::exists(status) && !fs::is_regular_file(status))) {
    refuse(path_, "cannot write it: it is a folder, a pipe or a device");
  }
  for (int attempt = 0; !descriptor_; ++attempt) {
    temporary_ = path_.parent_path() / fmt::format(".{}.{}-{}.tmp", path_.filename().string(), ::getpid(), attempt);
    descriptor_.reset(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!descriptor_ && errno != EEXIST) throw_system_error(path_, "create it", errno);
  }
}

AtomicFile::~AtomicFile() {
  if (stage_ != Stage::committed) ::unlink(temporary_.c_str());
}

void AtomicFile::remove_leftovers(const fs::path& folder, std::string_view prefix) {
  for (const std::string& name : list_folder(folder)) {
    if (name.starts_with(fmt::format(".{}", prefix)) && name.ends_with(".tmp")) remove_entry(folder / name);
  }
}

void AtomicFile::fail() {
  stage_ = Stage::failed;
  throw_system_error(path_, "write it", errno);
}

void AtomicFile::append(std::span<const std::byte> bytes) {
  if (stage_ != Stage::open) throw Error(path_.string() + ": cannot append to a file that is sealed or has failed");
  if (!descriptor_.write(bytes)) fail();
}

void AtomicFile::seal() {
  if (stage_ == Stage::failed) throw Error(path_.string() + ": is incomplete, because an earlier write failed");
  if (stage_ != Stage::open) return;
  if (::fsync(descriptor_.get()) != 0 || !descriptor_.reset()) fail();
  stage_ = Stage::sealed;
}

void AtomicFile::commit() {
  seal();
  if (stage_ == Stage::committed) return;
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  stage_ = Stage::committed;
  sync_folder(path_.parent_path());
}

std::string read_file(const fs::path& path) {
  const InputFile file(path);
  return file.read_text(0, file.size());
}

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

void copy_file_whole(const fs::path& from, const fs::path& to) {
  constexpr std::int64_t part = 4 << 20;
  const InputFile source(from);
  AtomicFile copy(to);
  for (std::int64_t offset = 0; offset < source.size(); offset += part) copy.append(source.read_text(offset, part));
  copy.commit();
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw_system_error(folder, "create the folder", error.value());
}

void sync_folder(const fs::path& folder) {
  const Descriptor descriptor(::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems cannot flush a folder, and say so with EINVAL.
  if (!descriptor || (::fsync(descriptor.get()) != 0 && errno != EINVAL)) {
    throw_system_error(folder, "flush the folder", errno);
  }
}

bool is_absent_in_switch(const fs::path& path) {
  std::error_code ignored;
  const std::string target = fs::read_symlink(path, ignored);
  return std::string_view(target).substr(target.starts_with("../") ? 3 : 0).starts_with(switch_prefix) &&
         !fs::exists(path, ignored);
}

std::set<std::string> list_folder(const fs::path& folder) {
  std::error_code error;
  std::set<std::string> names;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (!is_absent_in_switch(entry->path())) names.insert(entry->path().filename());
  }
  if (error) refuse(folder, "cannot list the folder: {}", error.message());
  return names;
}

void rename_entry(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) throw_system_error(from, "rename it", errno);
  sync_folder(to.parent_path());
}

void remove_entry(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) throw_system_error(path, "remove it", error.value());
}

bool try_lock(const fs::path& file, Descriptor& holder) {
  holder.reset(::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!holder) throw_system_error(file, "create it", errno);
  return try_lock(holder, file);
}

void await_lock(const fs::path& file, Descriptor& holder) {
  holder.reset(::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666));
  if (!holder) throw_system_error(file, "create it", errno);
  while (::flock(holder.get(), LOCK_EX) != 0 && errno == EINTR) continue;
}

bool try_lock(const Descriptor& holder, const fs::path& name) {
  if (::flock(holder.get(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  // Some cluster file systems are mounted without locks, and are still fit to train on.
  if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP) return true;
  throw_system_error(name, "lock it", errno);
}

bool entry_exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored)) && !is_absent_in_switch(path);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

}  // namespace tessera::detail
