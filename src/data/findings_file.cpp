#include "data/findings_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "runtime/hash.hpp"

namespace tessera::detail {
namespace {

/// The values follow it, and then the notes, each ended by a zero byte. It is written last.
struct FindingsHeader {
  enum class State : std::uint64_t { absent = 0, whole = 0x31'73'67'6e'64'6e'69'66, failed = 1 };

  State state = State::absent;
  std::int64_t values = 0, note_bytes = 0;
  std::uint64_t checksum = 0;  ///< Of the number of values and the notes.
  std::int64_t readers = 0;
};
constexpr std::int64_t findings_start = sizeof(FindingsHeader);

/// An open file of findings. Locks on its first two bytes say who uses it, and whose turn it is to read or write.
class FindingsFile {
 public:
  enum class Lock : std::uint8_t { use, turn };

  /// It stays closed unless only this user can read and write the file.
  FindingsFile(std::filesystem::path path, int flags)
      : path_(std::move(path)),
        file_(::open(path_.c_str(), flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600)) {
    struct stat status{};
    if (!file_ || ::fstat(file_.get(), &status) != 0) return;
    if (S_ISREG(status.st_mode) && status.st_uid == ::geteuid() && (status.st_mode & 077) == 0) return;
    // Some file systems give every file the same owner and mode.
    if (S_ISREG(status.st_mode) && status.st_size == 0 && (flags & O_CREAT) != 0) ::unlink(path_.c_str());
    file_.reset();
  }
  FindingsFile(const FindingsFile&) = delete;
  FindingsFile& operator=(const FindingsFile&) = delete;

  ~FindingsFile() {
    if (!file_ || stays_) return;
    lock(Lock::use, F_UNLCK);  // Otherwise two that leave at once would each see the other.
    if (lock(Lock::use, F_WRLCK)) remove_name();
  }

  const Descriptor& descriptor() const { return file_; }
  void keep() { stays_ = true; }

  bool lock(Lock which, short type, bool waits = false) const {
    struct flock range{};
    range.l_type = type;
    range.l_start = static_cast<off_t>(which);
    range.l_len = 1;
    while (::fcntl(file_.get(), waits ? F_OFD_SETLKW : F_OFD_SETLK, &range) != 0) {
      if (errno != EINTR) return false;
    }
    return true;
  }

  bool has_name() const {
    struct stat own{}, named{};
    return ::fstat(file_.get(), &own) == 0 && ::lstat(path_.c_str(), &named) == 0 && own.st_ino == named.st_ino;
  }

  void remove_name() const {
    if (has_name()) ::unlink(path_.c_str());
  }

  /// Whether this process could still read it if another host removed it. Under NFS it could not.
  bool outlives_its_name() const {
    // ext4, XFS, Btrfs, ZFS, tmpfs, overlays, Lustre and GPFS.
    constexpr std::array<std::uint32_t, 8> kinds{0xEF53,     0x58465342, 0x9123683E, 0x2FC12FC1,
                                                 0x01021994, 0x794C7630, 0x0BD00BD0, 0x47504653};
    struct statfs disk{};
    return ::fstatfs(file_.get(), &disk) == 0 && std::ranges::count(kinds, static_cast<std::uint32_t>(disk.f_type)) > 0;
  }

  FindingsHeader header() const {
    FindingsHeader found;
    return file_.read(0, std::as_writable_bytes(std::span(&found, 1))) == findings_start ? found : FindingsHeader();
  }

  bool set_header(const FindingsHeader& header) const {
    return ::pwrite(file_.get(), &header, sizeof header, 0) == findings_start;
  }

  /// Tells those who wait not to: they would otherwise try one after the other.
  void give_up() const {
    if (::ftruncate(file_.get(), 0) == 0) set_header({FindingsHeader::State::failed});
  }

  bool write(const Findings& findings) const {
    if (::ftruncate(file_.get(), 0) != 0 || ::lseek(file_.get(), findings_start, SEEK_SET) < 0) return false;
    const std::int64_t count = findings.values.size();
    std::vector<std::uint32_t> part;
    for (std::int64_t first = 0; first < count; first += std::ssize(part)) {
      part.resize(std::min(ScratchArray::most_in_memory, count - first));
      findings.values.read(first, part);
      if (!file_.write(std::as_bytes(std::span(part)))) return false;
    }
    std::string notes;
    for (const std::string& note : findings.notes) notes.append(note, 0, note.find('\0')).push_back('\0');
    return file_.write(std::as_bytes(std::span(notes))) && ::fsync(file_.get()) == 0 &&
           set_header({FindingsHeader::State::whole, count, std::ssize(notes), hash_text(count, notes)});
  }

  /// The notes, if the file is whole.
  std::optional<std::vector<std::string>> notes(const FindingsHeader& header) const {
    const std::int64_t size = ::lseek(file_.get(), 0, SEEK_END);
    if (header.state != FindingsHeader::State::whole || header.values < 0 || header.values > size ||
        header.note_bytes < 0 || header.note_bytes != size - findings_start - 4 * header.values) {
      return std::nullopt;
    }
    std::string text(header.note_bytes, '\0');
    file_.read(size - header.note_bytes, std::as_writable_bytes(std::span(text)));
    if (hash_text(header.values, text) != header.checksum) return std::nullopt;
    std::vector<std::string> found;
    for (std::size_t first = 0; first < text.size(); first += found.back().size() + 1) found.emplace_back(&text[first]);
    return found;
  }

 private:
  std::filesystem::path path_;
  Descriptor file_;
  bool stays_ = false;
};

/// A corpus may have more files than a process can keep open.
bool descriptors_are_scarce(const Descriptor& newest) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(newest.get()) > limit.rlim_cur / 2;
}

/// Opens the file as one of its users, and waits for its turn.
std::shared_ptr<FindingsFile> await_turn(const std::filesystem::path& path) {
  using Lock = FindingsFile::Lock;
  for (;;) {
    auto file = std::make_shared<FindingsFile>(path, O_CREAT);
    if (!file->descriptor()) return nullptr;
    // Nobody else is here, so these are of a job that was killed.
    if (file->lock(Lock::use, F_WRLCK)) {
      FindingsHeader header = file->header();
      if (header.state == FindingsHeader::State::failed) header = {};
      header.readers = 0;
      file->set_header(header);
    }
    if (!file->lock(Lock::use, F_RDLCK, true)) {
      file->remove_name();  // Without locks nobody uses it.
      return nullptr;
    }
    if (!file->has_name()) continue;  // Its last user has just removed it.
    return file->lock(Lock::turn, F_WRLCK, true) ? file : nullptr;
  }
}

/// Holds the file open unless it is kept and short.
std::optional<Findings> read_findings(const std::shared_ptr<FindingsFile>& file, const std::filesystem::path& path,
                                      FindingsLife life) {
  const FindingsHeader header = file->header();
  std::optional<std::vector<std::string>> notes = file->notes(header);
  if (!notes) return std::nullopt;
  if (life.is_kept) file->keep();
  Findings found{{{file, &file->descriptor()}, path.parent_path(), findings_start, header.values}, *std::move(notes)};
  if (life.is_kept && header.values < ScratchArray::most_in_memory) {
    std::vector<std::uint32_t> values(header.values);
    std::exchange(found.values, {}).read(0, values);
    found.values.append(values);
  }
  return found;
}

void count_reader(const FindingsFile& file, int readers) {
  if (readers < 2 || !file.outlives_its_name()) return;
  FindingsHeader header = file.header();
  if (++header.readers >= readers) file.remove_name();
  file.set_header(header);
}

}  // namespace

std::optional<Findings> share_findings(const std::filesystem::path& path, FindingsLife life,
                                       const std::function<Findings()>& find) {
  if (life.is_kept) {  // A whole file never changes, so that readers need not queue for it.
    const auto file = std::make_shared<FindingsFile>(path, 0);
    file->keep();
    if (std::optional<Findings> found = file->descriptor() ? read_findings(file, path, life) : std::nullopt)
      return found;
  }
  const std::shared_ptr<FindingsFile> file = await_turn(path);
  if (!file || (!life.is_kept && descriptors_are_scarce(file->descriptor()))) return std::nullopt;
  const auto end_turn = [&] { file->lock(FindingsFile::Lock::turn, F_UNLCK); };
  if (file->header().state == FindingsHeader::State::failed) {
    end_turn();
    return find();
  }
  std::optional<Findings> found = read_findings(file, path, life);
  if (!found) {
    try {
      Findings own = find();
      if (file->write(own)) found = read_findings(file, path, life);
      if (!found) {
        file->give_up();
        return own;
      }
    } catch (...) {
      file->give_up();
      throw;
    }
  }
  if (!life.is_kept) count_reader(*file, life.readers);
  end_turn();
  return found;
}

void remove_unused_findings(const std::filesystem::path& path) { const FindingsFile as_last_user(path, 0); }

}  // namespace tessera::detail
