#pragma once

#include "formats/file.hpp"

namespace tessera::detail {

/// A file of ids that is read in place for as long as a run lasts, and gives only the bytes that it had when it was
/// opened. It is not mapped, since a mapped file that shrinks ends the process.
class IdFile {
 public:
  explicit IdFile(const InputFile& file);

  std::int64_t size() const { return stamp_.size; }
  /// A hash of its size and of the time of its last change.
  std::uint64_t stamp() const;
  /// Fills `out` from `offset` on. Throws `InputError` if the file has been written to.
  void read(std::int64_t offset, std::span<std::byte> out) const;

 private:
  struct Stamp {
    std::int64_t size = 0, seconds = 0, nanoseconds = 0;

    friend bool operator==(const Stamp&, const Stamp&) = default;
  };

  Stamp stamp_of(const Descriptor& descriptor) const;

  std::filesystem::path path_;
  Stamp stamp_;
  Descriptor descriptor_;  ///< Not kept open if descriptors are scarce. Each read then opens the path.
};

}  // namespace tessera::detail
