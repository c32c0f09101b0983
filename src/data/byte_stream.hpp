#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "formats/file.hpp"

namespace tessera::detail {

/// A file may expand to `free_expanded_bytes`, and beyond that to `max_expansion` times its stored bytes. Real text
/// expands 3 to 20 times.
inline constexpr std::int64_t free_expanded_bytes = 16 << 20, max_expansion = 500;

/// Throws if `stored` bytes may not expand to so many.
void check_expansion(const std::string& name, std::int64_t stored, std::int64_t expanded);

/// Whether the path is `-` for standard input, a pipe or a device, which can be read only once.
bool is_stream(const std::filesystem::path& path);

/// The path, or "standard input".
std::string input_name(const std::filesystem::path& path);

class Decompressor;

/// The bytes of a file or a stream in order, decompressed if they start as gzip or zstd does.
class ByteStream {
 public:
  explicit ByteStream(std::filesystem::path path);
  ~ByteStream();

  const std::filesystem::path& path() const { return path_; }
  const std::string& name() const { return name_; }
  /// Whether `path()` has just these bytes, so that it can be read in any order.
  bool is_plain_file() const { return !is_stream_ && !decompressor_; }
  /// How many stored bytes have been read, or 0 for a stream.
  std::int64_t file_offset() const { return is_stream_ ? 0 : stored_bytes_; }

  /// The next `count` bytes, or fewer at the end. They last until the next call.
  std::string_view peek(std::size_t count);
  /// The same, and moves on.
  std::string_view read(std::size_t count);

 private:
  bool read_stored(std::string& out);
  bool expand();

  std::filesystem::path path_;
  std::string name_;
  bool is_stream_, has_ended_ = false;
  Descriptor descriptor_;
  std::unique_ptr<Decompressor> decompressor_;
  std::string compressed_, ready_;
  std::string_view unexpanded_;  ///< The rest of `compressed_`.
  std::size_t taken_ = 0;        ///< Of `ready_`.
  std::int64_t stored_bytes_ = 0, expanded_bytes_ = 0;
};

}  // namespace tessera::detail
