#include "io/companion_files.hpp"

#include <algorithm>

#include "io/file.hpp"
#include "io/model_files.hpp"
#include "tessera/io/weight_folder.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view vocabulary_files[] = {detail::model_files::tokenizer, "tokenizer.model", "tiktoken.model",
                                                 "vocab.json", "vocab.txt"};
constexpr std::string_view tokenizer_setting_files[] = {
    "merges.txt",        detail::model_files::tokenizer_config, "special_tokens_map.json",
    "added_tokens.json", detail::model_files::chat_template,    detail::model_files::chat_template_in_json};
constexpr std::string_view model_setting_files[] = {detail::model_files::generation_config, "preprocessor_config.json",
                                                    "video_preprocessor_config.json", "processor_config.json"};

std::vector<std::string> tokenizer_names() {
  std::vector<std::string> names(std::begin(vocabulary_files), std::end(vocabulary_files));
  names.insert(names.end(), std::begin(tokenizer_setting_files), std::end(tokenizer_setting_files));
  return names;
}

bool copy_if_there(const fs::path& from, const fs::path& to) {
  if (!detail::entry_exists(from)) return false;
  detail::write_file(to, detail::InputFile(from).map().bytes);
  return true;
}

}  // namespace

std::vector<std::string> detail::companion_names() {
  std::vector<std::string> names = tokenizer_names();
  names.insert(names.end(), std::begin(model_setting_files), std::end(model_setting_files));
  return names;
}

void detail::replace_tokenizer(const fs::path& from, const fs::path& folder) {
  const bool is_file = !is_folder(from);
  if (!entry_exists(from)) throw InputError(from.string() + ": the tokenizer has gone");
  for (const std::string& name : tokenizer_names()) {
    const fs::path source =
        is_file && name == detail::model_files::tokenizer ? from : (is_file ? from.parent_path() : from) / name;
    if (!copy_if_there(source, folder / name)) remove_entry(folder / name);
  }
}

void copy_companion_files(const fs::path& from_folder, const fs::path& to_folder) {
  detail::make_folder(to_folder);
  std::error_code ignored;
  if (fs::equivalent(from_folder, to_folder, ignored)) return;
  const std::vector<std::string> of_tokenizer =
      has_tokenizer(from_folder) ? tokenizer_names() : std::vector<std::string>();
  for (const std::string& name : detail::companion_names()) {
    // What is left of another tokenizer, such as its chat template, would be taken for this one's.
    if (!copy_if_there(from_folder / name, to_folder / name) && std::ranges::count(of_tokenizer, name) > 0)
      detail::remove_entry(to_folder / name);
  }
}

std::vector<std::int32_t> read_stop_ids(const fs::path& folder, const ModelConfig& config) {
  if (detail::entry_exists(folder / detail::model_files::generation_config)) {
    std::vector<std::int32_t> ids =
        ModelConfig::read(folder / detail::model_files::generation_config).end_of_sequence_ids();
    if (!ids.empty()) return ids;
  }
  return config.end_of_sequence_ids();
}

bool has_tokenizer(const fs::path& folder) {
  return std::ranges::any_of(vocabulary_files,
                             [&](std::string_view name) { return detail::entry_exists(folder / name); });
}

}  // namespace tessera
