#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "tessera/formats/safetensors.hpp"

namespace tessera {

/// A safetensors file with one float32 tensor, `logits`, that is written a batch at a time.
class LogitsFile {
 public:
  /// Throws `InputError` unless `path` is free, or has earlier logits that may be replaced.
  static void require_destination(const std::filesystem::path& path);

  /// Checks the destination, which stays as it is until `commit`.
  LogitsFile(const std::filesystem::path& path, std::int64_t rows, std::int64_t length, std::int64_t vocabulary);

  /// Adds the next rows.
  void append(std::span<const float> logits) { writer_.append(std::as_bytes(logits)); }
  /// Puts the file in its place, once all rows are there.
  void commit() { writer_.commit(); }

 private:
  SafetensorsWriter writer_;
};

}  // namespace tessera
