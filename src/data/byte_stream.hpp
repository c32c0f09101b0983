#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "formats/file.hpp"

namespace tessera::detail {

/// A file may expand to `free_expanded_bytes`, and beyond that to `max_expansion` times its stored bytes. Real text
/// expands 3 to 20 times.
inline constexpr std::int64_t free_expanded_bytes = 16 << 20, max_expansion = 500;

/// Guards against decompression bombs: throws if `stored` bytes may not expand to `expanded`.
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
  /// Whether the bytes are those of the file at `path()`, which then allows random access.
  bool is_plain_file() const { return !is_stream_ && !decompressor_; }
  /// How many stored bytes have been read, or 0 for a stream.
  std::int64_t file_offset() const { return is_stream_ ? 0 : stored_bytes_; }

  /// The next `count` bytes, or fewer at the end. The view is valid until the next call.
  std::string_view peek(std::size_t count);
  /// Like `peek`, but consumes the bytes.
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
  std::size_t taken_ = 0;        ///< The bytes of `ready_` that are consumed.
  std::int64_t stored_bytes_ = 0, expanded_bytes_ = 0;
};

}  // namespace tessera::detail
