#pragma once

#include <cstdint>
#include <string>

#include "data/byte_stream.hpp"

namespace tessera::detail {

/// Reads UTF-8 text block by block, without a byte order mark and with every line end as LF. Anything else is an
/// `InputError` that gives the line.
class TextReader {
 public:
  /// `stream` must outlive the reader.
  explicit TextReader(ByteStream& stream);

  /// Appends whole characters. False at the end.
  bool append_to(std::string& text);

  const std::string& name() const { return stream_.name(); }
  /// The bytes of an incomplete character at the end of the file, as in a corpus that was cut to size.
  const std::string& unfinished() const { return unfinished_; }

 private:
  ByteStream& stream_;
  std::int64_t line_ = 1;
  bool after_return_ = false;
  std::string unfinished_;
};

}  // namespace tessera::detail
