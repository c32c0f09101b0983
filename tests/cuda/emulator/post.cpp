#include "post.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <filesystem>

#include "machine.hpp"

namespace emulator {
namespace {

struct PostOffices {
  std::string folder;
  std::atomic<int> count = 0;

  PostOffices() {
    const bool in_memory = access("/dev/shm", W_OK) == 0 && std::getenv("TMPDIR") == nullptr;
    folder = (in_memory ? "/dev/shm" : std::filesystem::temp_directory_path()) / "nccl-XXXXXX";
    require(mkdtemp(folder.data()) != nullptr, "there is no room for messages");
  }
  PostOffices(const PostOffices&) = delete;
  PostOffices& operator=(const PostOffices&) = delete;
  ~PostOffices() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }
};

}  // namespace

std::string open_post_office() {
  static PostOffices offices;
  return offices.folder + "/" + std::to_string(++offices.count);
}

void post(const std::string& path, const std::string& contents) {
  const std::string draft = path + "~";
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return;  // The process that made the folder has ended, so nobody would collect it.
  const bool written = write(file, contents.data(), contents.size()) == std::ssize(contents);
  close(file);
  require(written, "there is no room for messages");
  std::rename(draft.c_str(), path.c_str());
}

std::optional<std::string> collect(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::string contents(lseek(file, 0, SEEK_END), '\0');
  const bool whole = pread(file, contents.data(), contents.size(), 0) == std::ssize(contents);
  close(file);
  unlink(path.c_str());
  require(whole, "a message could not be read");
  return contents;
}

bool awaits_collection(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

}  // namespace emulator
