#pragma once
// Replacing a folder's model in one step, while its other files stay where they are.
//
// New files are written to `.tessera-change/new`, and the old ones get second names in `.tessera-change/old`. Each name
// of either model then becomes a link through `.tessera-change/current`, which leads to `old`. One rename makes it lead
// to `new`, for every reader at once. Last, the files take the places of their links.

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "formats/file.hpp"

namespace tessera::detail {

/// Picks files by name.
using NameFilter = std::function<bool(const std::string& name)>;

/// The files of a folder that `filter` picks, and that tessera did not write or that have been changed since.
std::set<std::string> foreign_files(const std::filesystem::path& folder, const NameFilter& filter);

class FolderChange {
 public:
  /// Creates and locks the folder, and ends a change that a killed process left. Throws `InputError` if the folder is
  /// in use or protected.
  explicit FolderChange(std::filesystem::path folder);
  FolderChange(const FolderChange&) = delete;
  FolderChange& operator=(const FolderChange&) = delete;
  /// Removes what was not committed.
  ~FolderChange();

  /// On a file system without links, a killed change leaves the folder without its config. This ends such a change.
  static void make_readable(const std::filesystem::path& folder);

  /// The empty folder for the new files. An `ExportRecord` in it gives the new model's facts.
  std::filesystem::path stage() const { return work_ / "new"; }

  /// Puts the staged files in the place of those that have their names or that `outdated` picks. If tessera did not
  /// write some of those, they are kept in a new folder within this one, which is returned.
  std::optional<std::filesystem::path> commit(const NameFilter& outdated);

 private:
  using Names = std::set<std::string>;

  void lock();
  void write_record(const Names& staged, const Names& leaving, bool has_new_weights) const;
  std::optional<std::filesystem::path> keep_foreign(const Names& leaving) const;
  bool switch_by_links(const Names& staged, const Names& leaving) const;
  void switch_by_journal(const Names& staged, const Names& leaving) const;
  void put_link(const std::string& target, const std::filesystem::path& link) const;
  void settle() const;

  std::filesystem::path folder_, work_;
  Descriptor run_lock_, lock_;
};

}  // namespace tessera::detail
