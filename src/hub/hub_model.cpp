#include <algorithm>
#include <array>

#include "formats/companion_files.hpp"
#include "formats/model_files.hpp"
#include "hub/cache.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace {

using detail::CachedModel;
using detail::refuse;
using detail::RemoteModel;

/// Every model and every tokenizer has one of these.
constexpr std::array leading_files{detail::model_files::config, detail::model_files::tokenizer,
                                   detail::model_files::sentencepiece};

/// Whether `text` is a revision such as `main` or `refs/pr/1`.
bool is_revision(std::string_view text) {
  const std::size_t slash = text.find('/');
  return detail::is_hub_name(text.substr(0, slash)) &&
         (slash == std::string_view::npos || is_revision(text.substr(slash + 1)));
}

/// The files to fetch, apart from the weights.
std::vector<std::string> small_files() {
  std::vector<std::string> names = detail::companion_names();
  names.insert(names.begin(), detail::model_files::config);
  return names;
}

/// Whether the cache has all of a commit, except perhaps the weights, which are fetched only on demand. Other clients
/// fetch only some of the small files.
bool is_whole(const CachedModel& cache, const std::string& commit) {
  const bool has_vocabulary =
      cache.has(commit, detail::model_files::tokenizer) || cache.has(commit, detail::model_files::sentencepiece);
  return (has_vocabulary && cache.has_weights(commit)) ||
         std::ranges::all_of(small_files(), [&](const std::string& name) {
           return cache.has(commit, name) || cache.is_known_absent(commit, name);
         });
}

}  // namespace

bool is_hub_id(std::string_view text) {
  const std::size_t at = text.find('@'), slash = text.substr(0, at).find('/');
  if (text.size() > 400 || slash == std::string_view::npos ||
      (at != std::string_view::npos && !is_revision(text.substr(at + 1))))
    return false;
  return detail::is_hub_name(text.substr(0, slash)) && detail::is_hub_name(text.substr(0, at).substr(slash + 1));
}

HubModel::HubModel(std::string_view id, HubOptions options)
    : id_(id.substr(0, id.find('@'))),
      revision_(id.size() > id_.size() ? id.substr(id_.size() + 1) : "main"),
      options_(std::move(options)) {
  if (!is_hub_id(id)) refuse(std::string(id), "is not of the form owner/name or owner/name@revision");
  if (options_.cache.empty()) throw InputError("the hub's cache has no folder");
  const CachedModel cache(id_, options_);
  const std::string cached = cache.commit_of(revision_);
  const bool is_cached = std::ranges::any_of(leading_files, [&](const char* name) { return cache.has(cached, name); });
  if (options_.offline && !is_cached) {
    refuse(id_, "is no folder here, and is not in the cache at {}. HF_HUB_OFFLINE forbids downloading it.",
           options_.cache.string());
  }
  if (!is_cached) {
    update("");
    cache.remember_commit(revision_, commit_);
  } else if (options_.offline || !try_to_update(cached)) {
    commit_ = cached;
    for (const std::string& name : small_files()) fetch(name, nullptr);
  }
  folder_ = cache.snapshot(commit_);
}

bool HubModel::try_to_update(const std::string& cached) try {
  update(is_whole(CachedModel(id_, options_), cached) ? cached : "");
  return true;
} catch (const Error& error) {
  if (options_.on_note)
    options_.on_note(fmt::format("{} comes from the cache, since it cannot be updated: {}", id_, error.what()));
  return false;
}

void HubModel::update(const std::string& whole) {
  // Nobody should wait for the hub to confirm what the cache has.
  const RemoteModel hasty(id_, options_, false), patient(id_, options_, true);
  commit_ = detail::is_commit(revision_) ? revision_ : "";
  const bool is_known = CachedModel(id_, options_).has(commit_, detail::model_files::config);
  if (!is_known) commit_ = find_commit(whole.empty() ? patient : hasty);
  for (const std::string& name : small_files()) fetch(name, commit_ == whole ? &hasty : &patient);
}

std::string HubModel::find_commit(const RemoteModel& remote) const try {
  for (const char* name : leading_files) {
    if (const auto file = remote.find(revision_, name).file) return file->commit;
  }
  refuse(id_, "is no folder here, and the hub has no such model with a config.json, at '{}'", revision_);
} catch (const detail::NetworkError& error) {
  throw Error(fmt::format("{}: is no folder here, and the hub cannot be reached: {}", id_, error.what()));
}

bool HubModel::fetch(const std::string& name, const RemoteModel* remote) const try {
  const CachedModel cache(id_, options_);
  if (cache.is_intact(commit_, name)) return true;
  if (remote == nullptr && cache.has(commit_, name)) {
    refuse(cache.snapshot(commit_) / name,
           "is corrupt: it has changed since it was downloaded, and cannot be fetched again offline");
  }
  if (remote == nullptr || cache.is_known_absent(commit_, name)) return false;
  auto [file, certain] = remote->find(commit_, name);
  if (!file) {
    if (certain) cache.remember_absent(commit_, name);
    return false;
  }
  file->commit = commit_;
  cache.store(*remote, *file);
  return true;
} catch (const detail::NetworkError& error) {
  throw Error(fmt::format("{}: cannot fetch {}: {}", id_, name, error.what()));
}

void HubModel::fetch_weights() const {
  const CachedModel cache(id_, options_);
  const RemoteModel hub(id_, options_, true);
  const RemoteModel* remote = options_.offline ? nullptr : &hub;
  const auto missing = [&](const std::string& what) {
    if (options_.offline) refuse(id_, "the cache lacks {}, and HF_HUB_OFFLINE forbids downloading", what);
    refuse(id_, "the hub does not have {}", what);
  };
  // Other clients need not have noted that a model in shards has no single file.
  const bool has_shards = cache.has_weights(commit_) && !cache.has(commit_, detail::model_files::weights);
  if (has_shards || !fetch(detail::model_files::weights, remote)) {
    if (!fetch(detail::model_files::weight_index, remote)) missing("its weights as safetensors files");
    for (const std::string& shard : cache.shards(commit_)) {
      if (!fetch(shard, remote)) missing("its " + shard);
    }
  }
  // Until now, the revision has led to the older commit, which is whole.
  cache.remember_commit(revision_, commit_);
}

}  // namespace tessera
