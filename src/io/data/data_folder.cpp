#include "io/data/data_folder.hpp"

#include <algorithm>
#include <set>

#include "io/data/data_format.hpp"
#include "runtime/letter_case.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

/// What the hub, `datasets` and Spark put beside the data.
bool describes_data_set(const std::filesystem::path& file) {
  static const std::set<std::string> names{"readme",       "license",  "licence",   "dataset_info",    "dataset_infos",
                                           "dataset_dict", "_success", "_metadata", "_common_metadata"};
  return names.contains(lower_case(file.stem().string()));
}

void list_data_files(const std::filesystem::path& folder, DataSource& source) {
  for (const std::string& name : list_folder(folder)) {
    const std::filesystem::path path = folder / name;
    if (name.starts_with('.') || name == "__MACOSX") continue;
    if (!is_folder(path)) {
      (describes_data_set(path) || is_stream(path) ? source.passed_over : source.files).push_back(path);
    } else if (std::filesystem::is_symlink(path) || is_folder(path / "checkpoints")) {
      source.passed_over.push_back(path);  // A link could lead in a circle, and a run's output is no data.
    } else {
      list_data_files(path, source);
    }
  }
}

bool path_has_word(const std::filesystem::path& path, const std::set<std::string>& words) {
  std::string word;
  for (const char c : lower_case(path.string()) + '/') {
    if (c >= 'a' && c <= 'z') {
      word += c;
    } else if (words.contains(std::exchange(word, {}))) {
      return true;
    }
  }
  return false;
}

void require_one_split(const std::filesystem::path& folder, const std::vector<std::filesystem::path>& files) {
  std::filesystem::path training, test;
  for (const std::filesystem::path& file : files) {
    const std::filesystem::path name = file.lexically_relative(folder);
    if (path_has_word(name, {"train", "training"})) {
      if (training.empty()) training = name;
    } else if (test.empty() && path_has_word(name, {"test", "validation", "valid", "val", "dev", "eval"})) {
      test = name;
    }
  }
  if (training.empty() || test.empty()) return;
  refuse(folder, "has several splits, such as {} and {}; name the files of one, by a glob if there are many",
         training.string(), test.string());
}

}  // namespace

DataSource source_in_folder(const std::filesystem::path& folder) {
  DataSource source;
  list_data_files(folder, source);
  // Prose and code have any ending. Beside rows or ids, though, such a file is a script, a picture or a note.
  const auto is_prose = [](const auto& file) {
    return format_by_name(file).value_or(DataFormat::text) == DataFormat::text;
  };
  if (!std::ranges::all_of(source.files, is_prose)) {
    const auto others =
        std::ranges::stable_partition(source.files, [](const auto& file) { return format_by_name(file).has_value(); });
    source.passed_over.insert(source.passed_over.begin(), others.begin(), others.end());
    source.files.erase(others.begin(), others.end());
  }
  if (source.files.empty()) refuse(folder, "is a folder without any data file");
  require_one_split(folder, source.files);
  return source;
}

std::vector<std::filesystem::path> with_folders_listed(const std::vector<std::filesystem::path>& paths) {
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path& path : paths)
    std::ranges::copy(is_folder(path) ? source_in_folder(path).files : std::vector{path}, std::back_inserter(files));
  return files;
}

}  // namespace tessera::detail
