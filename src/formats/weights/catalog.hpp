#pragma once
// A model's tensors under their per-layer names, however the files stack them and whatever wrapped the model.

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "tessera/formats/safetensors.hpp"

namespace tessera::detail {

/// A tensor of a file, or one member of a stack.
struct CatalogEntry {
  std::string name;
  Dims shape;
  SafetensorsFile file;
  const TensorInfo* stored = nullptr;  ///< Belongs to `file`.
  std::int64_t member = 0;
  std::int64_t members = 1;

  const std::string& type() const { return stored->stored_type; }
  bool is_fp8() const { return stored->dtype == DType::e4m3; }
  std::int64_t bytes() const { return stored->bytes / members; }

  /// Reads `box` of it, reshaped to `as_shape`, which has at least one dimension.
  void read(Dims as_shape, Box box, std::span<std::byte> out) const;
  /// Hands over all its bytes, a few megabytes at a time.
  void stream(const std::function<void(std::span<const std::byte>)>& take) const;
};

class TensorCatalog {
 public:
  /// An empty catalog.
  TensorCatalog() = default;
  /// Lists the tensors of a model folder, or of one safetensors file.
  explicit TensorCatalog(const std::filesystem::path& path);

  const std::map<std::string, CatalogEntry>& entries() const { return entries_; }
  bool contains(const std::string& name) const { return entries_.contains(name); }
  bool has_prefix(const std::string& prefix) const;
  /// The tensor with this name, or null.
  const CatalogEntry* find(const std::string& name) const;
  /// The tensor with this name. Throws `InputError` if there is none.
  const CatalogEntry& at(const std::string& name) const;

 private:
  void add(const SafetensorsFile& file, const TensorInfo& tensor, std::size_t wrapper_bytes);

  std::filesystem::path listing_;  ///< The file that would name a missing tensor.
  std::map<std::string, CatalogEntry> entries_;
};

/// How many elements are read, converted and written at a time.
inline constexpr std::int64_t elements_at_a_time = 1 << 20;

}  // namespace tessera::detail
