#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/json.hpp"
#include "tessera/io/model_config.hpp"

namespace tessera::detail {

/// The files that `copy_companion_files` copies.
std::vector<std::string> companion_names();

/// Whether a file of this name in a Hugging Face folder is part of its model.
bool is_model_file(const std::string& name);

/// Whether `folder` has every Python file that an `auto_map` names.
bool has_code(const Json& auto_map, const std::filesystem::path& folder);

/// As `list_folder`, with the files of `model_files::more_templates` in place of that folder.
std::set<std::string> list_model_folder(const std::filesystem::path& folder);

/// What a checkpoint, which has no folders, calls a model's file.
std::string flat_name(std::string name);

/// The tokenizer, the chat template and the settings that travel with a model's weights. They are held in memory, so
/// that what happens to their folder later does not matter.
class CompanionFiles {
 public:
  CompanionFiles() = default;
  explicit CompanionFiles(const std::filesystem::path& folder);

  bool has_tokenizer() const;
  std::int64_t bytes() const;

  /// Replaces all chat templates with these two. Either may be absent.
  void set_templates(const std::string* usual, const std::string* tool_use);
  void drop_tokenizer();
  /// Takes the tokenizer of a folder or a `tokenizer.json`, with that one's settings and chat template.
  void take_tokenizer(const std::filesystem::path& from);
  /// Takes the generation and processor configs of `earlier`, and its tokenizer if this has none.
  void continue_from(const CompanionFiles& earlier);

  /// The ids that end a generated text: those of the generation config, or else those of `config`.
  std::vector<std::int32_t> stop_ids(const ModelConfig& config) const;
  /// Records the stop ids where transformers and vLLM look for them.
  void set_stop_ids(const std::vector<std::int32_t>& ids, const ModelConfig& config);
  /// Removes the settings' references to Python code that `destination` does not have.
  void forget_absent_code(const std::filesystem::path& destination);

  /// Writes the files into a folder that has none of them.
  void write(const std::filesystem::path& folder) const;
  /// Writes each file under its `flat_name`.
  void write_flat(const std::filesystem::path& folder) const;

 private:
  std::map<std::string, std::string> files_;
};

}  // namespace tessera::detail
