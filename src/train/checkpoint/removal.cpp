#include "train/checkpoint/removal.hpp"

#include <optional>
#include <set>

#include "formats/file.hpp"
#include "train/checkpoint/manifest.hpp"

namespace tessera::detail {
namespace fs = std::filesystem;
namespace {

fs::path unused_name(std::string_view prefix, const fs::path& checkpoint) {
  fs::path target = with_prefix(prefix, checkpoint);
  while (entry_exists(target)) target = with_prefix(prefix, target);
  return target;
}

std::optional<std::set<std::string>> listed_files(const fs::path& checkpoint) {
  try {
    const Manifest manifest = Manifest::parse(read_file(checkpoint / manifest_name), checkpoint);
    std::set<std::string> names{std::string(manifest_name)};
    for (const auto& file : manifest.file_checksums) names.insert(file.first);
    std::set<std::int64_t> shards;
    for (const auto& tensor : manifest.tensors) shards.insert(tensor.second.shards.begin(), tensor.second.shards.end());
    for (const std::int64_t shard : shards) names.insert(shard_name(shard));
    return names;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

fs::path with_prefix(std::string_view prefix, const fs::path& checkpoint) {
  return checkpoint.parent_path() / (std::string(prefix) + checkpoint.filename().string());
}

void set_aside(const fs::path& checkpoint) { rename_entry(checkpoint, unused_name("damaged-", checkpoint)); }

void remove_checkpoint(const fs::path& checkpoint) {
  if (!entry_exists(checkpoint)) return;
  const std::optional<std::set<std::string>> own = listed_files(checkpoint);
  if (!own) return set_aside(checkpoint);
  const fs::path kept = unused_name("kept-from-", checkpoint);
  for (const std::string& name : fs::is_symlink(checkpoint) ? std::set<std::string>() : list_folder(checkpoint)) {
    if (own->contains(name)) continue;
    make_folder(kept);
    rename_entry(checkpoint / name, kept / name);
  }
  // Renaming comes first, so that a kill never leaves half a checkpoint under a whole one's name.
  const fs::path partial = with_prefix(partial_prefix, checkpoint);
  rename_entry(checkpoint, partial);
  remove_entry(partial);
}

void remove_partial_checkpoints(const fs::path& folder) {
  for (const std::string& name : list_folder(folder)) {
    if (name.starts_with(partial_prefix) && step_named(name.substr(partial_prefix.size()))) remove_entry(folder / name);
  }
}

}  // namespace tessera::detail
