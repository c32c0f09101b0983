#pragma once

#include <cstdint>
#include <string>

#include "io/file.hpp"

namespace tessera::detail {

/// Reads UTF-8 text block by block, without a byte order mark and with every line end as LF. Anything else is an
/// `InputError` that gives the line.
class TextReader {
 public:
  /// The file must outlive it.
  explicit TextReader(const InputFile& file);

  /// Appends whole characters. False at the end.
  bool append_to(std::string& text);

  /// The bytes of the file that have been read.
  std::int64_t offset() const { return offset_; }
  /// The start of a character in which the file has ended, as a corpus that was cut to size does.
  const std::string& unfinished() const { return unfinished_; }

 private:
  const InputFile& file_;
  std::int64_t offset_ = 0, line_ = 1;
  bool after_return_ = false;
  std::string unfinished_;
};

}  // namespace tessera::detail
