#pragma once
// Files as the formats need them: positioned reads, mappings and all-or-nothing writes.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>

namespace tessera::detail {

/// "path: cannot action: cause". A wrong path is the user's to fix, and an `InputError`; a full or failing disk is not.
[[noreturn]] void throw_system_error(const std::filesystem::path& path, std::string_view action, int code);

/// Owns a file descriptor. It never has a standard stream's number, where it would get what is printed to a closed one.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) { reset(number); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  /// Closes the old descriptor, and returns false if that failed.
  bool reset(int number = -1);

  /// Returns how many bytes came, which are fewer only at the end of the file, or -1 with `errno` set.
  std::int64_t read(std::int64_t offset, std::span<std::byte> out) const;
  /// Writes all of them, or returns false with `errno` set.
  bool write(std::span<const std::byte> bytes) const;

 private:
  int number_ = -1;
};

/// Read-only bytes that live as long as any copy of this.
struct SharedBytes {
  std::shared_ptr<const void> owner;
  std::string_view bytes;
};

/// A regular file that any number of threads may read at once.
class InputFile {
 public:
  /// Throws `InputError` if the path is missing, unreadable, a dangling link or not a regular file.
  explicit InputFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const Descriptor& descriptor() const { return descriptor_; }
  /// The file's size when it was opened.
  std::int64_t size() const { return size_; }

  /// Fills `out` from `offset` on, or throws.
  void read(std::int64_t offset, std::span<std::byte> out) const;
  /// Up to `count` bytes from `offset`: fewer at the end of the file.
  std::string read_text(std::int64_t offset, std::int64_t count) const;
  /// The whole file, paged in on demand. The mapping outlives this object.
  SharedBytes map() const;
  /// Flushes to the disk what was written to it by other means.
  void sync() const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  std::int64_t size_ = 0;
};

/// A file that appears under its name whole or not at all. It replaces a symbolic link, not the link's target.
class AtomicFile {
 public:
  /// Creates a hidden temporary file beside `path`.
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Removes the temporary file, unless it was committed.
  ~AtomicFile();

  /// Removes the temporary files that killed processes left in `folder`, for names that start with `prefix`.
  static void remove_leftovers(const std::filesystem::path& folder, std::string_view prefix);

  const std::filesystem::path& path() const { return path_; }
  bool committed() const { return stage_ == Stage::committed; }

  /// After a failure, `append`, `seal` and `commit` all throw.
  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  /// Flushes to the disk and closes, which is where a full disk may first show.
  void seal();
  /// Seals, renames and flushes the folder.
  void commit();

 private:
  enum class Stage : std::uint8_t { open, sealed, committed, failed };

  [[noreturn]] void fail();

  std::filesystem::path path_, temporary_;
  Descriptor descriptor_;
  Stage stage_ = Stage::open;
};

/// Reads all of a regular file.
std::string read_file(const std::filesystem::path& path);

/// Creates or replaces a file through an `AtomicFile`.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Copies a regular file through an `AtomicFile`.
void copy_file_whole(const std::filesystem::path& from, const std::filesystem::path& to);

/// Creates a folder and its parents, unless they exist.
void make_folder(const std::filesystem::path& folder);

/// Makes the renames and removals in a folder durable.
void sync_folder(const std::filesystem::path& folder);

/// While a `FolderChange` switches a folder, the model's names are links that start so. One that dangles stands for a
/// file that the present model does not have.
inline constexpr std::string_view switch_prefix = ".tessera-change/current/";
bool is_absent_in_switch(const std::filesystem::path& path);

/// The names in a folder, without those that are absent in a switch.
std::set<std::string> list_folder(const std::filesystem::path& folder);

/// Renames a file or a folder, durably.
void rename_entry(const std::filesystem::path& from, const std::filesystem::path& to);

/// Removes a file, or a folder with all that is in it, if it exists. Links are not followed.
void remove_entry(const std::filesystem::path& path);

/// Creates `file` if need be and locks it until `holder` is closed. False if somebody else has the lock.
bool try_lock(const std::filesystem::path& file, Descriptor& holder);

/// The same, but it waits for the other to let go. It does not follow a link.
void await_lock(const std::filesystem::path& file, Descriptor& holder);

/// Locks an open file in the same way.
bool try_lock(const Descriptor& holder, const std::filesystem::path& name);

/// Whether the name is taken, even if by a dangling link, unless that is absent in a switch.
bool entry_exists(const std::filesystem::path& path);

/// Whether the path leads to a folder.
bool is_folder(const std::filesystem::path& path);

}  // namespace tessera::detail
