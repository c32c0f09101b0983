#pragma once

#include <utility>
#include <vector>

#include "data/id_source.hpp"

namespace tessera::detail {

/// Integers in an unnamed temporary file, which vanishes with the process, however that ends. It lies in `TMPDIR`, or
/// else in /var/tmp, since /tmp is often memory. A short array stays in memory and needs no file.
class ScratchArray {
 public:
  /// So many values stay in memory at most.
  static constexpr std::int64_t most_in_memory = 1 << 18;

  ScratchArray() = default;
  /// The `size` values from byte `offset` of a file in `folder`. Nothing may be appended to them.
  ScratchArray(std::shared_ptr<const Descriptor> file, std::string folder, std::int64_t offset, std::int64_t size)
      : folder_(std::move(folder)), file_(std::move(file)), offset_(offset), stored_(size) {}

  void append(std::span<const std::uint32_t> values);
  std::int64_t size() const { return stored_ + std::ssize(tail_); }
  /// Thread-safe once nothing more is appended.
  void read(std::int64_t first, std::span<std::uint32_t> out) const;

 private:
  std::string folder_;
  std::shared_ptr<const Descriptor> file_;
  std::int64_t offset_ = 0, stored_ = 0;
  std::vector<std::uint32_t> tail_;
};

/// Ids below 2^30 in a `ScratchArray`, with their marks in the two spare bits.
class ScratchIds final : public IdSource {
 public:
  explicit ScratchIds(ScratchArray values = {}) : values_(std::move(values)) {}

  void append(std::span<const std::int32_t> ids, std::span<const std::uint8_t> marks);
  const ScratchArray& values() const { return values_; }

  std::int64_t size() const override { return values_.size(); }
  void read(std::int64_t first, std::span<std::int64_t> out) const override;
  void read_marks(std::int64_t first, std::span<std::uint8_t> out) const override;

 private:
  ScratchArray values_;
};

}  // namespace tessera::detail
