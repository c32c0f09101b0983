#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "formats/file.hpp"

namespace tessera::detail {

inline constexpr std::int64_t max_row_positions = 1 << 24;

/// What is known of a token besides its id. Token files store these bits.
enum Mark : std::uint8_t { starts_document = 1, not_scored = 2 };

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
  /// Like `read`, for the ids' `Mark` bits, if the source has any. `out` starts as zeros.
  virtual void read_marks(std::int64_t /*first*/, std::span<std::uint8_t> /*out*/) const {}
  /// For ids in a file: the text of its `IdSurvey` if it has one, and a number that changes when the file does.
  virtual std::string stored_survey() const { return {}; }
  virtual std::uint64_t stamp() const { return 0; }
  /// An id and its place, in the terms of the format.
  virtual std::string describe(std::int64_t id, std::int64_t position) const {
    return "id " + std::to_string(id) + " at position " + std::to_string(position);
  }
};

/// Whether a file starts like NumPy's format.
bool is_npy(std::string_view start);

/// The integers of a `.npy` file with one or two dimensions.
std::unique_ptr<IdSource> open_npy_ids(const InputFile& file);

/// The header of a `.npy` file of `count` int32 values.
std::string npy_header(std::int64_t count);

}  // namespace tessera::detail
