#pragma once
// The weight files of a Hugging Face model folder, and the files that travel with them.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/formats/safetensors.hpp"
#include "tessera/io/model_config.hpp"

namespace tessera {

/// `model.safetensors`, or else an index and its shards. Copies share the open files.
class WeightFolder {
 public:
  /// False only if the folder has no weights of any kind. Weights that cannot be used are an `InputError`.
  static bool has_weights(const std::filesystem::path& folder);

  /// Opens and checks every file.
  explicit WeightFolder(const std::filesystem::path& folder);

  /// The folder, as given to the constructor.
  const std::filesystem::path& path() const;
  /// The file that says which tensors there are: the only one, or the index.
  const std::filesystem::path& listing() const;
  /// The names of all tensors, sorted.
  std::vector<std::string> names() const;
  /// Whether there is a tensor with this name.
  bool contains(std::string_view name) const;
  /// The file that holds a tensor. Throws `InputError` if none does.
  const SafetensorsFile& file_of(std::string_view name) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Streams tensors into a model folder, which keeps the weights that it had until `commit`.
class WeightFolderWriter {
 public:
  /// Creates the folder if need be. A file holds at most `max_file_bytes` of elements, or else a single tensor.
  WeightFolderWriter(const std::filesystem::path& folder, const std::vector<SafetensorsWriter::Entry>& entries,
                     std::int64_t max_file_bytes);
  ///@{
  /// The temporary files move with it.
  WeightFolderWriter(WeightFolderWriter&&) noexcept;
  WeightFolderWriter& operator=(WeightFolderWriter&&) noexcept;
  ///@}
  /// Removes the temporary files, unless they were committed.
  ~WeightFolderWriter();

  /// Adds the next bytes, in the order of the entries. A piece may have any size and span tensors and files.
  void append(std::span<const std::byte> bytes);
  /// Puts the files in the place of the folder's earlier weights, in one step.
  void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Copies the tokenizer's files, the chat template, and the generation and processor configs, if `from_folder` has
/// them. They arrive in one step, and a tokenizer takes the place of all the files of an earlier one.
void copy_companion_files(const std::filesystem::path& from_folder, const std::filesystem::path& to_folder);

/// The ids that end a generated text: those of the folder's `generation_config.json`, or else those of `config`.
std::vector<std::int32_t> read_stop_ids(const std::filesystem::path& folder, const ModelConfig& config);

/// Whether the folder has a tokenizer's vocabulary, in any of the usual formats.
bool has_tokenizer(const std::filesystem::path& folder);

}  // namespace tessera
