#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "io/file.hpp"

namespace tessera::detail {

/// Token ids in row-major order, with random access from any thread.
class IdSource {
 public:
  IdSource() = default;
  IdSource(const IdSource&) = delete;
  IdSource& operator=(const IdSource&) = delete;
  virtual ~IdSource() = default;

  virtual std::int64_t size() const = 0;
  /// The ids in a row, if they are stored in rows.
  virtual std::optional<std::int64_t> row_size() const { return std::nullopt; }
  /// Fills `out` with the ids from position `first`, which all exist.
  virtual void read(std::int64_t first, std::span<std::int64_t> out) const = 0;
  /// An id and its place, in the terms of the format.
  virtual std::string describe(std::int64_t id, std::int64_t position) const {
    return "id " + std::to_string(id) + " at position " + std::to_string(position);
  }
};

/// Whether a file starts like NumPy's format.
bool is_npy(std::string_view start);

/// The integers of a `.npy` file with one or two dimensions.
std::unique_ptr<IdSource> open_npy_ids(SharedBytes file, const std::string& origin);

/// The bytes of UTF-8 text, without a byte order mark and with every line end as LF.
std::unique_ptr<IdSource> open_text_ids(SharedBytes file, const std::string& origin);

}  // namespace tessera::detail
