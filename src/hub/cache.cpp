#include "hub/cache.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/model_files.hpp"
#include "hub/checksum.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

namespace fs = std::filesystem;

fs::path with_parent_made(const fs::path& path) {
  make_folder(path.parent_path());
  return path;
}

/// Writes a file that only spares later runs a request. Errors are ignored, so a read-only or full cache still works.
void write_if_possible(const fs::path& path, const std::string& text) try {
  write_file(with_parent_made(path), text);
} catch (const Error&) {
  return;
}

}  // namespace

bool is_hub_name(std::string_view name) {
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '-' ||
           c == '.';
  };
  return !name.empty() && name.size() <= 200 && name[0] != '.' && name.find("..") == std::string_view::npos &&
         std::ranges::all_of(name, allowed);
}

CachedModel::CachedModel(const std::string& id, const HubOptions& options)
    : id_(id),
      options_(options),
      repository_(options.cache / ("models--" + std::string(id).replace(id.find('/'), 1, "--"))) {}

std::string CachedModel::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const fs::path ref = repository_ / "refs" / revision;
  const std::string text = entry_exists(ref) && !is_folder(ref) ? InputFile(ref).read_text(0, 80) : "";
  const std::string commit = text.substr(0, text.find_first_of(" \r\n"));
  return is_commit(commit) ? commit : "";
}

void CachedModel::remember_commit(const std::string& revision, const std::string& commit) const {
  if (!is_commit(revision) && commit_of(revision) != commit) write_if_possible(repository_ / "refs" / revision, commit);
}

bool CachedModel::has(const std::string& commit, const std::string& name) const {
  std::error_code ignored;
  return !commit.empty() && fs::exists(snapshot(commit) / name, ignored);
}

bool CachedModel::is_intact(const std::string& commit, const std::string& name) const {
  const fs::path link = snapshot(commit) / name;
  struct stat own{}, target{};
  if (::lstat(link.c_str(), &own) != 0 || ::stat(link.c_str(), &target) != 0) return false;
  // A link is made after its blob has been verified, so only a blob that is newer needs that again.
  const bool newer =
      std::pair(target.st_mtim.tv_sec, target.st_mtim.tv_nsec) > std::pair(own.st_mtim.tv_sec, own.st_mtim.tv_nsec);
  return !newer || matches_tag(link, fs::read_symlink(link).filename());
}

bool CachedModel::is_known_absent(const std::string& commit, const std::string& name) const {
  return entry_exists(repository_ / ".no_exist" / commit / name);
}

void CachedModel::remember_absent(const std::string& commit, const std::string& name) const {
  write_if_possible(repository_ / ".no_exist" / commit / name, "");
}

std::set<std::string> CachedModel::shards(const std::string& commit) const {
  const Json listing = Json::read(snapshot(commit) / model_files::weight_index);
  std::set<std::string> names;
  for (const Json& entry : listing["weight_map"].items) {
    if (!is_hub_name(entry.text))
      refuse(id_, "its {} names {}, which is not a file of its own folder", model_files::weight_index, entry.excerpt());
    names.insert(entry.text);
  }
  return names;
}

bool CachedModel::has_weights(const std::string& commit) const try {
  return has(commit, model_files::weights) ||
         (has(commit, model_files::weight_index) &&
          std::ranges::all_of(shards(commit), [&](const std::string& shard) { return has(commit, shard); }));
} catch (const InputError&) {
  return false;  // `fetch_weights` fetches a damaged index again, or refuses it.
}

void CachedModel::store(const RemoteModel& remote, const RemoteFile& file) const {
  const auto note = [&](const std::string& text) {
    if (options_.on_note) options_.on_note(text);
  };
  Descriptor lock;
  const fs::path lock_file =
      with_parent_made(options_.cache / ".locks" / repository_.filename() / (file.tag + ".lock"));
  for (int tries = 1; !try_lock(lock_file, lock); ++tries) {
    if (tries == 20) note(fmt::format("waiting for another process that is downloading {}", file.name));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  if (is_intact(file.commit, file.name)) return;

  const fs::path blob = with_parent_made(repository_ / "blobs" / file.tag), partial = blob.string() + ".incomplete";
  const bool had_blob = entry_exists(blob);
  std::error_code error;
  if (!fs::exists(blob, error) || InputFile(blob).size() != file.size || !matches_tag(blob, file.tag)) {
    if (had_blob) note(fmt::format("the cache's {} of {} is corrupt, so it is fetched again", file.name, id_));
    remote.download(file, partial);
    rename_entry(partial, blob);
  }
  const fs::path link = with_parent_made(snapshot(file.commit) / file.name);
  remove_entry(link);
  if (options_.symlinks) fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  if (options_.symlinks && !error) return;
  // Another snapshot may link to a blob that was already here.
  had_blob ? copy_file_whole(blob, link) : rename_entry(blob, link);
}

}  // namespace tessera::detail
