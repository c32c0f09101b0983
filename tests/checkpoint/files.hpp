#pragma once
// Looking at a checkpoint's files, and harming them.

#include <set>

#include "support/scratch_folder.hpp"

namespace tessera::test {

using FileNames = std::set<std::string>;

/// Without hidden files, unless asked for.
inline FileNames names_in(const std::filesystem::path& folder, bool with_hidden = false) {
  FileNames names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (with_hidden || !name.starts_with('.')) names.insert(name);
  }
  return names;
}

inline void write_bytes(const std::filesystem::path& file, std::string_view bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
}

/// A negative position counts from the end.
inline void flip_bit(const std::filesystem::path& file, std::int64_t position) {
  std::string bytes = read_bytes(file);
  bytes.at(position < 0 ? std::ssize(bytes) + position : position) ^= 1;
  write_bytes(file, bytes);
}

/// Throws if the file does not hold `from`.
inline void replace_in(const std::filesystem::path& file, std::string_view from, std::string_view to) {
  std::string bytes = read_bytes(file);
  write_bytes(file, bytes.replace(bytes.find(from), from.size(), to));
}

}  // namespace tessera::test
