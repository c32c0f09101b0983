#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/runtime/dims.hpp"
#include "tessera/runtime/dtype.hpp"

namespace tessera {

/// One tensor of a safetensors file.
struct TensorInfo {
  std::string name;            ///< Unique within the file.
  std::string stored_type;     ///< As the file spells it, such as "BF16".
  std::optional<DType> dtype;  ///< Empty for a type such as U8 or I64, whose bytes can still be read.
  Dims shape;                  ///< Row-major.
  std::int64_t offset = 0;     ///< Where the first byte lies, from the start of the file.
  std::int64_t bytes = 0;      ///< The size of all elements.
};

/// An open safetensors file. Copies share it, and any number of threads may read at once.
class SafetensorsFile {
 public:
  /// Reads the header and checks it against the file. Throws `InputError` for any fault in either.
  explicit SafetensorsFile(const std::filesystem::path& path);

  /// The path, as given to the constructor.
  const std::filesystem::path& path() const;
  /// In the order of their bytes in the file.
  const std::vector<TensorInfo>& tensors() const;
  /// The tensor with this name, or null.
  const TensorInfo* find(std::string_view name) const;
  /// The tensor with this name. Throws `InputError` if there is none.
  const TensorInfo& at(std::string_view name) const;
  /// The header's `__metadata__`.
  const std::map<std::string, std::string>& metadata() const;

  /// Reads a whole tensor, as stored, into `out`, which has exactly its size.
  void read(std::string_view name, std::span<std::byte> out) const;
  /// Reads `box` of the tensor reshaped to `as_shape` into `out`, which has exactly the box's size.
  void read(std::string_view name, const Dims& as_shape, const Box& box, std::span<std::byte> out) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Streams tensors into a safetensors file. The path keeps what it had until `commit`.
class SafetensorsWriter {
 public:
  /// A tensor to come.
  struct Entry {
    std::string name;              ///< Unique within the file.
    DType dtype = DType::float32;  ///< The type of the elements that will be appended.
    Dims shape;                    ///< Row-major.
    std::string stored_type{};     ///< If not empty, it stands in for `dtype`: "U8" or "I64", say.
  };

  /// Starts a temporary file beside `path`, whose folder must exist.
  SafetensorsWriter(const std::filesystem::path& path, const std::vector<Entry>& entries,
                    const std::map<std::string, std::string>& metadata = {});
  ///@{
  /// The temporary file moves with it.
  SafetensorsWriter(SafetensorsWriter&&) noexcept;
  SafetensorsWriter& operator=(SafetensorsWriter&&) noexcept;
  ///@}
  /// Removes the temporary file, unless it was committed.
  ~SafetensorsWriter();

  /// Adds the next bytes, in the order of the entries. A piece may have any size and span tensors.
  void append(std::span<const std::byte> bytes);
  /// Checks that every byte has come and flushes them to the disk. Call it on several files before committing any.
  void seal();
  /// Seals the file and gives it its name, in one step.
  void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tessera
