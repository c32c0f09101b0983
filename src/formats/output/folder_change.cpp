#include "formats/output/folder_change.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "formats/companion_files.hpp"
#include "formats/model_files.hpp"
#include "formats/output/export_record.hpp"
#include "formats/output/places.hpp"
#include "formats/weight_files.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view work_name = switch_prefix.substr(0, switch_prefix.find('/'));

bool same_contents(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  if (!fs::is_regular_file(a, ignored)) return false;
  const InputFile first(a), second(b);
  constexpr std::int64_t part = 1 << 20;
  bool same = first.size() == second.size();
  for (std::int64_t offset = 0; same && offset < first.size(); offset += part)
    same = first.read_text(offset, part) == second.read_text(offset, part);
  return same;
}

/// The place of a model's file in `folder`, with the folder made that a name such as a template's starts with.
fs::path place_for(const std::string& name, const fs::path& folder) {
  const fs::path place = folder / name;
  if (name.find('/') != std::string::npos) make_folder(place.parent_path());
  return place;
}

void sync_model_folder(const fs::path& folder) {
  if (is_folder(folder / model_files::more_templates)) sync_folder(folder / model_files::more_templates);
  sync_folder(folder);
}

/// False if the file system cannot do that.
bool give_second_name(const fs::path& file, const fs::path& name) {
  std::error_code error;
  if (const fs::path target = fs::read_symlink(file, error); !error) {
    fs::create_symlink(fs::absolute(file).parent_path() / target, name, error);
  } else {
    fs::create_hard_link(file, name, error);
  }
  return !error;
}

/// A folder that stands for a change which has been decided, and is being carried out file by file.
bool is_journal(const fs::path& current) {
  std::error_code ignored;
  return fs::is_directory(fs::symlink_status(current, ignored));
}

}  // namespace

std::set<std::string> foreign_files(const fs::path& folder, const NameFilter& filter) {
  if (!is_folder(folder)) return {};
  const std::optional<ExportRecord> record = ExportRecord::read(folder);
  std::set<std::string> names = list_model_folder(folder);
  std::erase_if(names,
                [&](const std::string& name) { return !filter(name) || (record && record->wrote(folder, name)); });
  return names;
}

FolderChange::FolderChange(fs::path folder) : folder_(std::move(folder)), work_(folder_ / work_name) {
  require_unprotected(folder_);
  lock_out_runs(folder_, run_lock_);
  make_folder(folder_);
  lock();
  settle();
  make_folder(stage());
}

FolderChange::~FolderChange() {
  try {
    settle();
  } catch (const std::exception&) {
    return;  // The folder is one model or the other, and the next change tidies it.
  }
  ::unlink((work_ / "lock").c_str());
  ::rmdir(work_.c_str());
}

void FolderChange::make_readable(const fs::path& folder) {
  if (is_journal(folder / work_name / "current")) const FolderChange ended(folder);
}

void FolderChange::lock() {
  make_folder(work_);
  // The last holder removes the lock file, and a lock on a removed file keeps nobody out.
  struct stat status{};
  if (!try_lock(work_ / "lock", lock_) || ::fstat(lock_.get(), &status) != 0 || status.st_nlink == 0)
    refuse(folder_, "another process is writing a model to this folder. Wait for it to end, or choose another.");
}

std::optional<fs::path> FolderChange::commit(const NameFilter& outdated) {
  Names staged = list_model_folder(stage()), leaving;
  const bool has_new_weights = outdated(model_files::weights);
  staged.insert(model_files::export_record);
  const Names foreign = foreign_files(folder_, [&](const std::string& name) { return staged.contains(name); });
  for (const std::string& name : list_model_folder(folder_)) {
    if (!staged.contains(name) && !outdated(name)) continue;
    if (is_folder(folder_ / name)) refuse(folder_ / name, "cannot write it: it is a folder");
    if (foreign.contains(name) && name != model_files::export_record && same_contents(folder_ / name, stage() / name)) {
      remove_entry(stage() / name);
      staged.erase(name);
    } else {
      leaving.insert(name);
    }
  }
  write_record(staged, leaving, has_new_weights);
  std::optional<fs::path> kept = keep_foreign(leaving);
  if (!switch_by_links(staged, leaving)) switch_by_journal(staged, leaving);
  settle();
  return kept;
}

void FolderChange::write_record(const Names& staged, const Names& leaving, bool has_new_weights) const {
  ExportRecord record = ExportRecord::read(folder_).value_or(ExportRecord());
  if (const std::optional<ExportRecord> given = ExportRecord::read(stage())) {
    record.facts = given->facts;
  } else if (has_new_weights) {
    record.facts = {.replacement = record.facts.replacement};
  }
  std::erase_if(record.files,
                [&](const auto& file) { return leaving.contains(file.first) || !entry_exists(folder_ / file.first); });
  for (const std::string& name : staged) {
    if (name == model_files::export_record) continue;
    InputFile(stage() / name).sync();
    record.files[name] = digest_of(stage() / name);
  }
  record.write(stage());
}

std::optional<fs::path> FolderChange::keep_foreign(const Names& leaving) const {
  Names foreign = foreign_files(folder_, [&](const std::string& name) { return leaving.contains(name); });
  if (foreign.empty()) return std::nullopt;
  // Weights are of use only with their config and their tokenizer, even if the new model has the same.
  if (std::ranges::any_of(foreign, is_weight_file)) {
    for (const std::string& name : list_model_folder(folder_)) {
      if (is_model_file(name) && name != model_files::export_record && !is_folder(folder_ / name)) foreign.insert(name);
    }
  }
  fs::path kept;
  for (int number = 1; kept.empty() || entry_exists(kept); ++number)
    kept = folder_ / fmt::format("replaced-{}", number);
  make_folder(kept);
  for (const std::string& name : foreign) {
    if (!give_second_name(folder_ / name, place_for(name, kept))) copy_file_whole(folder_ / name, kept / name);
  }
  sync_model_folder(kept);
  return kept;
}

void FolderChange::put_link(const std::string& target, const fs::path& link) const {
  const fs::path temporary = work_ / "link";
  if (::symlink(target.c_str(), temporary.c_str()) != 0 || ::rename(temporary.c_str(), link.c_str()) != 0)
    throw_system_error(link, "replace it", errno);
}

bool FolderChange::switch_by_links(const Names& staged, const Names& leaving) const {
  const fs::path old = work_ / "old", current = work_ / "current";
  make_folder(old);
  if (!std::ranges::all_of(leaving,
                           [&](const auto& name) { return give_second_name(folder_ / name, place_for(name, old)); }))
    return false;
  sync_model_folder(old);
  if (::symlink("old", current.c_str()) != 0) return false;
  sync_folder(work_);

  Names all = staged;
  all.insert(leaving.begin(), leaving.end());
  for (const std::string& name : all) {
    const char* up = name.find('/') != std::string::npos ? "../" : "";
    put_link(fmt::format("{}{}{}", up, switch_prefix, name), place_for(name, folder_));
  }
  sync_model_folder(folder_);
  put_link("new", current);
  sync_folder(work_);
  return true;
}

// Other programs find no config while this is carried out, and so never read a mix.
void FolderChange::switch_by_journal(const Names& staged, const Names& leaving) const {
  make_folder(work_ / "dropped");
  for (const std::string& name : leaving) {
    if (!staged.contains(name)) write_file(place_for(name, work_ / "dropped"), "");
  }
  rename_entry(stage(), work_ / "current");
}

// Moves the files that `current` leads to into the folder. That undoes a change or completes it, and may be repeated.
void FolderChange::settle() const {
  const fs::path current = work_ / "current";
  if (entry_exists(current)) {
    const Names files = list_model_folder(current);
    if (is_journal(current)) {
      if (files.contains(model_files::config)) remove_entry(folder_ / model_files::config);
      for (const std::string& name : list_model_folder(work_ / "dropped")) remove_entry(folder_ / name);
    }
    std::vector<std::string> in_order(files.begin(), files.end());
    std::ranges::stable_partition(in_order, [](const std::string& name) { return name != model_files::config; });
    for (const std::string& name : in_order) rename_entry(current / name, place_for(name, folder_));
    const fs::path templates = folder_ / model_files::more_templates;
    for (const fs::path& within : {folder_, templates}) {
      if (!is_folder(within)) continue;
      for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(within), {})) {
        if (is_absent_in_switch(entry)) remove_entry(entry);
      }
    }
    ::rmdir(templates.c_str());  // This succeeds only if the change has left it empty.
    sync_model_folder(folder_);
  }
  for (const char* name : {"current", "link", "dropped", "old", "new"}) remove_entry(work_ / name);
}

}  // namespace tessera::detail
