// The cache has each content once, as blobs/TAG. snapshots/COMMIT/NAME links to it, refs/REVISION holds a commit, and
// .no_exist/COMMIT/NAME says that there is no such file.

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "io/companion_files.hpp"
#include "io/file.hpp"
#include "io/hub/checksum.hpp"
#include "io/hub/remote.hpp"
#include "io/json.hpp"
#include "io/model_files.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using detail::refuse;

/// Whether it is a single part of a path, and one that the hub allows.
bool is_hub_name(std::string_view name) {
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '-' ||
           c == '.';
  };
  return !name.empty() && name.size() <= 200 && name[0] != '.' && name.find("..") == std::string_view::npos &&
         std::ranges::all_of(name, allowed);
}

/// Such as `main`, or `refs/pr/1`.
bool is_revision(std::string_view text) {
  const std::size_t slash = text.find('/');
  return is_hub_name(text.substr(0, slash)) && (slash == std::string_view::npos || is_revision(text.substr(slash + 1)));
}

/// A link is made after its blob has been verified, so only a blob that is newer needs that again.
bool is_intact(const fs::path& link) {
  struct stat own{}, target{};
  if (::lstat(link.c_str(), &own) != 0 || ::stat(link.c_str(), &target) != 0) return false;
  const bool newer =
      std::pair(target.st_mtim.tv_sec, target.st_mtim.tv_nsec) > std::pair(own.st_mtim.tv_sec, own.st_mtim.tv_nsec);
  return !newer || detail::matches_tag(link, fs::read_symlink(link).filename());
}

}  // namespace

bool is_hub_id(std::string_view text) {
  const std::size_t at = text.find('@'), slash = text.substr(0, at).find('/');
  if (text.size() > 400 || slash == std::string_view::npos ||
      (at != std::string_view::npos && !is_revision(text.substr(at + 1))))
    return false;
  return is_hub_name(text.substr(0, slash)) && is_hub_name(text.substr(0, at).substr(slash + 1));
}

HubModel::HubModel(std::string_view id, HubOptions options)
    : id_(id.substr(0, id.find('@'))), options_(std::move(options)) {
  if (!is_hub_id(id)) refuse(std::string(id), "is not of the form owner/name or owner/name@revision");
  if (options_.cache.empty()) throw InputError("the hub's cache has no folder");
  repository_ = options_.cache / ("models--" + std::string(id_).replace(id_.find('/'), 1, "--"));
  find_commit(id.size() > id_.size() ? std::string(id.substr(id_.size() + 1)) : "main");
  folder_ = repository_ / "snapshots" / commit_;
  fetch(detail::model_files::config);
  for (const std::string& name : detail::companion_names()) fetch(name);
}

void HubModel::find_commit(const std::string& revision) {
  const fs::path ref = repository_ / "refs" / revision;
  const std::string cached = detail::is_commit(revision) ? revision
                             : detail::entry_exists(ref) ? detail::InputFile(ref).read_text(0, 40)
                                                         : "";
  const bool is_cached = detail::is_commit(cached) && detail::is_folder(repository_ / "snapshots" / cached);
  commit_ = cached;
  if (options_.offline && !is_cached) {
    refuse(id_, "is no folder here, and is not in the cache at {}. HF_HUB_OFFLINE forbids downloading it.",
           options_.cache.string());
  }
  if (options_.offline || (is_cached && cached == revision)) return;
  try {
    const detail::RemoteModel remote(id_, options_);
    std::optional<detail::RemoteFile> file = remote.find(revision, detail::model_files::config).file;
    if (!file) file = remote.find(revision, detail::model_files::tokenizer).file;
    if (!file) refuse(id_, "is no folder here, and the hub has no such model with a config.json, at '{}'", revision);
    commit_ = file->commit;
  } catch (const detail::NetworkError& error) {
    if (!is_cached)
      throw Error(fmt::format("{}: is no folder here, and the hub cannot be reached: {}", id_, error.what()));
    if (options_.on_note)
      options_.on_note(fmt::format("the hub cannot be reached ({}), so {} comes from the cache", error.what(), id_));
    options_.offline = true;
  }
  if (commit_ == cached) return;
  outdated_ref_ = ref;
  if (!is_cached) update_ref();
}

void HubModel::update_ref() const {
  if (outdated_ref_.empty()) return;
  detail::make_folder(outdated_ref_.parent_path());
  detail::write_file(outdated_ref_, commit_);
}

bool HubModel::fetch(const std::string& name) const try {
  const fs::path link = folder_ / name, absent = repository_ / ".no_exist" / commit_ / name;
  if (is_intact(link)) return true;
  if (options_.offline && fs::exists(link))
    refuse(link, "is corrupt: it has changed since it was downloaded, and cannot be fetched again offline");
  if (options_.offline || detail::entry_exists(absent)) return false;
  const detail::RemoteModel remote(id_, options_);
  const auto [file, certain] = remote.find(commit_, name);
  const auto make_place = [](const fs::path& path) { return detail::make_folder(path.parent_path()), path; };
  if (!file) {
    if (certain) detail::write_file(make_place(absent), "");
    return false;
  }

  detail::Descriptor lock;
  const fs::path lock_file = make_place(options_.cache / ".locks" / repository_.filename() / (file->tag + ".lock"));
  for (int tries = 1; !detail::try_lock(lock_file, lock); ++tries) {
    if (tries == 20 && options_.on_note)
      options_.on_note(fmt::format("waiting for another process that is downloading {}", name));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  if (is_intact(link)) return true;

  const fs::path blob = make_place(repository_ / "blobs" / file->tag), partial = blob.string() + ".incomplete";
  const bool had_blob = detail::entry_exists(blob);
  if (!had_blob || detail::InputFile(blob).size() != file->size || !detail::matches_tag(blob, file->tag)) {
    if (had_blob && options_.on_note)
      options_.on_note(fmt::format("the cache's {} of {} is corrupt, so it is fetched again", name, id_));
    remote.download(*file, partial);
    detail::rename_entry(partial, blob);
  }
  detail::remove_entry(make_place(link));
  std::error_code no_links;
  fs::create_symlink(fs::path("../../blobs") / file->tag, link, no_links);
  if (no_links) detail::rename_entry(blob, link);
  return true;
} catch (const detail::NetworkError& error) {
  throw Error(fmt::format("{}: cannot fetch {}: {}", id_, name, error.what()));
}

void HubModel::fetch_weights() const {
  const std::string index = detail::model_files::weight_index;
  const auto missing = [&](const std::string& what) {
    if (options_.offline) refuse(id_, "the cache lacks {}, and the hub is out of reach or HF_HUB_OFFLINE is set", what);
    refuse(id_, "the hub does not have {}", what);
  };
  if (fetch(detail::model_files::weights)) return update_ref();
  if (!fetch(index)) missing("its weights as safetensors files");
  const detail::Json listing = detail::Json::read(folder_ / index);
  std::set<std::string> shards;
  for (const detail::Json& entry : listing["weight_map"].items) {
    if (!is_hub_name(entry.text))
      refuse(id_, "its {} names {}, which is not a file of its own folder", index, entry.excerpt());
    shards.insert(entry.text);
  }
  for (const std::string& shard : shards) {
    if (!fetch(shard)) missing("its " + shard);
  }
  update_ref();
}

}  // namespace tessera
