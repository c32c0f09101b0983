#include "data/data_folder.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "data/data_format.hpp"
#include "runtime/letter_case.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

/// Whether `file` is metadata that the hub, `datasets` or Spark puts beside the data.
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

/// The first word of the path that is one of `words`, or nothing.
std::string word_in_path(const std::filesystem::path& path, const std::set<std::string>& words) {
  std::string word;
  for (const char c : lower_case(path.string()) + '/') {
    if (c >= 'a' && c <= 'z') {
      word += c;
    } else if (words.contains(word)) {
      return word;
    } else {
      word.clear();
    }
  }
  return "";
}

/// Throws if the files are of several splits. Prose may be named "dev-notes", so there a test set counts only beside a
/// training set.
void require_one_split(const std::filesystem::path& folder, const std::vector<std::filesystem::path>& files,
                       bool is_prose) {
  std::map<std::string, std::filesystem::path> tests;
  std::filesystem::path other;
  for (const std::filesystem::path& file : files) {
    const std::filesystem::path name = file.lexically_relative(folder);
    const bool is_training = !word_in_path(name, {"train", "training"}).empty();
    const std::string test =
        word_in_path(name, {"test", "testing", "validation", "valid", "val", "dev", "eval", "heldout", "holdout"});
    if (!is_training && !test.empty()) {
      tests.emplace(test, name);
    } else if (other.empty() && (is_training || !is_prose)) {
      other = name;
    }
  }
  if (other.empty() && !is_prose && tests.size() > 1) other = tests.rbegin()->second;
  if (other.empty() || tests.empty()) return;
  refuse(folder, "has several splits, such as {} and {}; name the files of one, by a glob if there are many",
         other.string(), tests.begin()->second.string());
}

enum class FileKind : std::uint8_t { prose, rows, ids, other };

FileKind kind_by_name(const std::filesystem::path& file) {
  if (const std::optional<DataFormat> format = format_by_name(file)) {
    if (format == DataFormat::npy || format == DataFormat::tokens) return FileKind::ids;
    return format == DataFormat::text ? FileKind::prose : FileKind::rows;
  }
  static const std::set<std::string> prose{".md", ".markdown", ".mdx", ".rst", ".text", ".tex", ".html", ".htm"};
  const bool is_note = !word_in_path(file.stem(), {"readme", "license", "changelog", "citation", "datasheet"}).empty();
  return prose.contains(data_ending(file)) && !is_note ? FileKind::prose : FileKind::other;
}

/// Whether the name suggests data, such as "b.jsonl.xz" or "part-0001".
bool is_named_like_data(const std::filesystem::path& file) {
  const std::string name = lower_case(file.filename().string());
  if (data_ending(file).empty() && name.find_first_of("0123456789") != std::string::npos) return true;
  return std::ranges::any_of(std::initializer_list<const char*>{".json", ".ndjson", ".csv", ".tsv", ".parquet", ".npy"},
                             [&](const char* ending) { return name.find(ending) != std::string::npos; });
}

/// Passes over the files that are not data beside rows or ids. Returns whether the folder holds prose instead.
bool keep_one_kind(const std::filesystem::path& folder, DataSource& source) {
  std::map<FileKind, std::filesystem::path> kinds;
  for (const std::filesystem::path& file : source.files) kinds.emplace(kind_by_name(file), file);
  // Prose and code have any ending. Beside rows or ids, though, such a file is a script or a picture.
  const bool is_prose = !kinds.contains(FileKind::rows) && !kinds.contains(FileKind::ids);
  if (is_prose) {
    kinds.clear();
    for (const std::filesystem::path& file : source.files)
      kinds.emplace(starts_like_tokens(file) ? FileKind::ids : FileKind::prose, file);
  }
  kinds.erase(FileKind::other);
  if (kinds.size() > 1) {
    const auto described = [&](const auto& entry) {
      const char* kind = entry.first == FileKind::prose ? "prose" : entry.first == FileKind::rows ? "rows" : "ids";
      return fmt::format("{} ({})", kind, entry.second.lexically_relative(folder).string());
    };
    refuse(folder, "has both {} and {}; name the files to read, by a glob if there are many", described(*kinds.begin()),
           described(*kinds.rbegin()));
  }
  if (is_prose) return kinds.contains(FileKind::prose);

  const auto others =
      std::ranges::stable_partition(source.files, [](const auto& file) { return format_by_name(file).has_value(); });
  if (const auto unread = std::ranges::find_if(others, is_named_like_data); unread != others.end()) {
    refuse(
        folder,
        "has {}, which looks like data but has no ending that is read; unpack or rename it, or name the files to read",
        unread->lexically_relative(folder).string());
  }
  source.passed_over.insert(source.passed_over.begin(), others.begin(), others.end());
  source.files.erase(others.begin(), others.end());
  return false;
}

}  // namespace

DataSource source_in_folder(const std::filesystem::path& folder) {
  DataSource source;
  list_data_files(folder, source);
  if (source.files.empty()) refuse(folder, "is a folder without any data file");
  const bool is_prose = keep_one_kind(folder, source);
  require_one_split(folder, source.files, is_prose);
  return source;
}

std::vector<std::filesystem::path> with_folders_listed(const std::vector<std::filesystem::path>& paths) {
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path& path : paths)
    std::ranges::copy(is_folder(path) ? source_in_folder(path).files : std::vector{path}, std::back_inserter(files));
  return files;
}

}  // namespace tessera::detail
