#pragma once
// The start of a safetensors file: eight bytes of length, then a JSON table of the tensors.

#include <bit>

#include "formats/file.hpp"
#include "tessera/formats/safetensors.hpp"

namespace tessera::detail {

static_assert(std::endian::native == std::endian::little, "stored elements are little-endian and are not swapped");

struct SafetensorsHeader {
  std::vector<TensorInfo> tensors;  ///< Sorted by offset. They fill the rest of the file without gaps.
  std::map<std::string, std::string> metadata;

  static SafetensorsHeader read(const InputFile& file);
};

/// The bytes before the first tensor, for entries that follow each other in order.
std::string encode_header(const std::vector<SafetensorsWriter::Entry>& entries,
                          const std::map<std::string, std::string>& metadata, const std::string& origin);

/// The size of an entry's elements. Throws `InputError` if its shape is impossible.
std::int64_t entry_bytes(const SafetensorsWriter::Entry& entry, const std::string& origin);

}  // namespace tessera::detail
