#pragma once
// The cache has each content once, as blobs/TAG. snapshots/COMMIT/NAME links to it, refs/REVISION holds a commit, and
// .no_exist/COMMIT/NAME says that there is no such file.

#include <filesystem>
#include <set>
#include <string>

#include "hub/remote.hpp"

namespace tessera::detail {

/// Whether `name` is a single path component that the hub allows.
bool is_hub_name(std::string_view name);

/// One model's part of the cache. Only `store` fails if the cache is read-only.
class CachedModel {
 public:
  /// `id` and `options` must outlive this object.
  CachedModel(const std::string& id, const HubOptions& options);

  /// The commit that the revision last resolved to, or "".
  std::string commit_of(const std::string& revision) const;
  void remember_commit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const { return repository_ / "snapshots" / commit; }
  bool has(const std::string& commit, const std::string& name) const;
  /// Whether it has the file, with the checksum that it was downloaded with.
  bool is_intact(const std::string& commit, const std::string& name) const;
  bool is_known_absent(const std::string& commit, const std::string& name) const;
  void remember_absent(const std::string& commit, const std::string& name) const;

  /// The files that the snapshot's index of weights names.
  std::set<std::string> shards(const std::string& commit) const;
  bool has_weights(const std::string& commit) const;

  /// Downloads the file, unless its contents are here or another process is already doing so.
  void store(const RemoteModel& remote, const RemoteFile& file) const;

 private:
  const std::string& id_;
  const HubOptions& options_;
  std::filesystem::path repository_;
};

}  // namespace tessera::detail
