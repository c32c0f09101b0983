#include "data/findings_store.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "data/mounts.hpp"
#include "formats/output/places.hpp"
#include "runtime/environment.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail {
namespace {

constexpr std::string_view job_findings_prefix = ".tokenized-";

std::filesystem::path folder_of(const std::filesystem::path& file) {
  std::error_code ignored;
  return std::filesystem::absolute(file, ignored).parent_path();
}

std::optional<std::filesystem::path> users_cache() {
  const std::filesystem::path named = process_environment("XDG_CACHE_HOME").value_or("");
  const std::filesystem::path home = process_environment("HOME").value_or("");
  if (named.is_absolute()) return named / "tessera";
  return home.is_absolute() ? std::optional(home / ".cache" / "tessera") : std::nullopt;
}

/// Whether the name goes on with numbers and ends with a key. The user's files, and the index of a file that is called
/// "tokenized-1.npy", may start in the same way.
bool is_of_family(std::string_view name, std::string_view family) {
  constexpr std::size_t key_digits = 16;
  return name.starts_with(family) &&
         name.find_first_not_of("0123456789abcdef-", family.size()) == std::string_view::npos &&
         name.size() > family.size() + key_digits && name.size() - name.rfind('-') == key_digits + 1;
}

bool make_ready(const std::filesystem::path& folder) {
  try {
    require_unprotected(folder);
    make_folder(folder);
    return !has_local_locks(folder);  // Each host would rewrite and remove the file that the others read.
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

FindingsStore FindingsStore::for_job(const std::filesystem::path& file, const DataOptions& options) {
  FindingsStore store;
  const auto add = [&](const std::filesystem::path& folder) {
    const std::string prefix(job_findings_prefix);
    store.places_.push_back({folder, prefix, prefix, {.readers = options.processes}});
  };
  if (!options.shared_folder.empty()) add(std::filesystem::absolute(options.shared_folder));
  if (options.processes < 2) return store;
  // All of them see the data, and on a cluster a home as a rule. A temporary folder would be one host's.
  add(folder_of(file));
  if (const std::optional<std::filesystem::path> cache = users_cache()) add(*cache);
  return store;
}

FindingsStore FindingsStore::beside(const std::filesystem::path& file, std::uint64_t stamp,
                                    const DataOptions& options) {
  FindingsStore store = for_job(file, options);
  const std::string family = fmt::format(".{}.index-", file.filename().string());
  store.places_.insert(store.places_.begin(),
                       {folder_of(file), family, fmt::format("{}{:016x}-", family, stamp), {.is_kept = true}});
  return store;
}

void FindingsStore::remove_leftovers(const Place& place) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(place.folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (is_of_family(name, place.family) && !(place.life.is_kept && name.starts_with(place.stem)))
      remove_unused_findings(entry->path());
  }
}

Findings FindingsStore::once(std::uint64_t key, const std::function<Findings()>& find) const {
  for (const Place& place : places_) {
    if (!make_ready(place.folder)) continue;
    const std::string name = fmt::format("{}{}-{:016x}", place.stem, ::geteuid(), key);
    std::optional<Findings> found = share_findings(place.folder / name, place.life, [&] {
      remove_leftovers(place);
      return find();
    });
    if (!found) continue;
    const std::scoped_lock lock(held_->mutex);
    if (!place.life.is_kept) held_->arrays.push_back(found->values);
    return *std::move(found);
  }
  return find();
}

void remove_shared_findings(const std::filesystem::path& folder) {
  for (const std::string& name : list_folder(folder)) {
    if (is_of_family(name, job_findings_prefix)) remove_unused_findings(folder / name);
  }
}

}  // namespace tessera::detail
