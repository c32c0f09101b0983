#include <algorithm>

#include "io/file.hpp"
#include "tessera/io/weight_folder.hpp"

namespace tessera {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view generation_file = "generation_config.json";
constexpr std::string_view vocabulary_files[] = {"tokenizer.json", "tokenizer.model", "tiktoken.model", "vocab.json",
                                                 "vocab.txt"};
constexpr std::string_view setting_files[] = {
    "merges.txt",           "tokenizer_config.json",    "special_tokens_map.json",
    "added_tokens.json",    "chat_template.jinja",      "chat_template.json",
    generation_file,        "preprocessor_config.json", "video_preprocessor_config.json",
    "processor_config.json"};

}  // namespace

void copy_companion_files(const fs::path& from_folder, const fs::path& to_folder) {
  detail::make_folder(to_folder);
  std::error_code ignored;
  if (fs::equivalent(from_folder, to_folder, ignored)) return;
  const auto copy = [&](std::string_view name) {
    if (!detail::entry_exists(from_folder / name)) return;
    detail::write_file(to_folder / name, detail::InputFile(from_folder / name).map().bytes);
  };
  std::ranges::for_each(vocabulary_files, copy);
  std::ranges::for_each(setting_files, copy);
}

std::vector<std::int32_t> read_stop_ids(const fs::path& folder, const ModelConfig& config) {
  if (detail::entry_exists(folder / generation_file)) {
    std::vector<std::int32_t> ids = ModelConfig::read(folder / generation_file).end_of_sequence_ids();
    if (!ids.empty()) return ids;
  }
  return config.end_of_sequence_ids();
}

bool has_tokenizer(const fs::path& folder) {
  return std::ranges::any_of(vocabulary_files,
                             [&](std::string_view name) { return detail::entry_exists(folder / name); });
}

}  // namespace tessera
