#pragma once

#include <filesystem>
#include <string_view>

#include "formats/file.hpp"

namespace tessera::detail {

/// Output that grows as a run goes on: a file of its own, or a stream, which has no past that the run could change.
class LogFile {
 public:
  /// Whether the path is a pipe, a device, or a descriptor that the process was started with, such as `/dev/stdout`.
  static bool is_stream(const std::filesystem::path& path);

  /// Opens the path for appending. A file is created if need be and locked, and one that is locked is an `InputError`.
  explicit LogFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }

  void append(std::string_view bytes) const;
  /// Drops what a file has after `size` bytes. A stream stays as it is.
  void cut(std::int64_t size) const;
  /// Flushes a file to the disk.
  void sync() const;

 private:
  std::filesystem::path path_;
  bool is_stream_;
  Descriptor descriptor_;
};

}  // namespace tessera::detail
