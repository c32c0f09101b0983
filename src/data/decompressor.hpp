#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace tessera::detail {

/// A streaming gzip or zstd decompressor, for any number of concatenated members.
class Decompressor {
 public:
  /// The decompressor for data with these first four bytes, or null. Its error messages begin with `name`.
  static std::unique_ptr<Decompressor> for_start(std::string_view start, const std::string& name);

  Decompressor() = default;
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  virtual ~Decompressor() = default;

  /// Takes bytes from the front of `input`, and returns how many it has put in `output`.
  virtual std::size_t expand(std::string_view& input, std::span<char> output) = 0;
  /// Whether the data may end here.
  bool is_complete() const { return is_complete_; }

 protected:
  bool is_complete_ = false;
};

}  // namespace tessera::detail
