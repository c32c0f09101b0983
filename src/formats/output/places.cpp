#include "formats/output/places.hpp"

#include <algorithm>

#include "formats/companion_files.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace fs = std::filesystem;
namespace {

fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

bool is_cached_repository(const fs::path& folder) {
  const std::string name = folder.filename();
  return (name.starts_with("models--") || name.starts_with("datasets--")) &&
         (is_folder(folder / "snapshots") || is_folder(folder / "blobs"));
}

bool is_whole_checkpoint(const fs::path& folder) {
  return entry_exists(folder / "manifest.jsonl") && entry_exists(folder / "shard-00000.safetensors");
}

bool is_open_in_this_process(const fs::path& file) {
  std::error_code ignored;
  return std::ranges::any_of(fs::directory_iterator("/proc/self/fd", ignored),
                             [&](const fs::path& descriptor) { return fs::equivalent(descriptor, file, ignored); });
}

}  // namespace

void require_unprotected(const fs::path& path) {
  for (fs::path part = real_path(path); part.has_relative_path(); part = part.parent_path()) {
    if (is_cached_repository(part))
      refuse(path, "is in the hub's cache, which must hold only what was published. Choose another place.");
    if (is_whole_checkpoint(part))
      refuse(path, "would overwrite or add to {}, which is a checkpoint and must stay as it is", part.string());
  }
}

void lock_out_runs(const fs::path& out, Descriptor& holder) {
  const fs::path lock = checkpoints_of(out) / run_lock_name;
  if (!entry_exists(lock) || is_open_in_this_process(lock) || try_lock(lock, holder)) return;
  refuse(out, "another run is using this folder. Wait for it to end, or choose another.");
}

void require_free_file(const fs::path& file) {
  require_unprotected(file);
  const fs::path real = real_path(file), folder = real.parent_path();
  Descriptor holder;
  if (is_model_file(real.filename())) lock_out_runs(folder, holder);
  if (folder == checkpoints_of(folder.parent_path())) lock_out_runs(folder.parent_path(), holder);
}

void require_replaceable(const fs::path& file, std::string_view start, std::string_view kind) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return;
  if (!start.starts_with(InputFile(file).read_text(0, std::ssize(start))))
    refuse(file, "holds something else than {}, and is not replaced", kind);
}

}  // namespace tessera::detail
