#pragma once

#include <vector>

#include "data/id_source.hpp"

namespace tessera::detail {

/// Integers in an unnamed temporary file, which vanishes with the process, however that ends. It lies in `TMPDIR`, or
/// else in /var/tmp, since /tmp is often memory. A short array stays in memory and needs no file.
class ScratchArray {
 public:
  void append(std::span<const std::uint32_t> values);
  std::int64_t size() const { return stored_ + std::ssize(tail_); }
  /// Thread-safe once nothing more is appended.
  void read(std::int64_t first, std::span<std::uint32_t> out) const;

 private:
  std::string folder_;
  Descriptor file_;
  std::int64_t stored_ = 0;
  std::vector<std::uint32_t> tail_;
};

/// Ids below 2^30 in a `ScratchArray`, with their marks in the two spare bits.
class ScratchIds final : public IdSource {
 public:
  void append(std::span<const std::int32_t> ids, std::span<const std::uint8_t> marks);

  std::int64_t size() const override { return values_.size(); }
  void read(std::int64_t first, std::span<std::int64_t> out) const override;
  void read_marks(std::int64_t first, std::span<std::uint8_t> out) const override;

 private:
  ScratchArray values_;
};

}  // namespace tessera::detail
