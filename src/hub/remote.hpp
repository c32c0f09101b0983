#pragma once
// One model's files as the hub serves them.

#include <optional>

#include "hub/http.hpp"
#include "tessera/hub/hub.hpp"

namespace tessera::detail {

struct RemoteFile {
  std::string name;
  std::string commit;
  std::string tag;  ///< The ETag, which identifies the contents. It is safe as a file's name.
  std::int64_t size = 0;
};

bool is_commit(std::string_view text);

class RemoteModel {
 public:
  /// `id` and `options` must outlive this object. Without `retries`, the first failure is final.
  RemoteModel(const std::string& id, const HubOptions& options, bool retries)
      : id_(id), options_(options), retries_(retries) {}

  struct Lookup {
    std::optional<RemoteFile> file{};
    bool certain = true;  ///< False if a file is absent only by a bare 404, which may be a proxy's.
  };
  Lookup find(const std::string& revision, const std::string& name) const;
  /// Resumes the download into `partial` until it is the whole file, and verifies it.
  void download(const RemoteFile& file, const std::filesystem::path& partial) const;

 private:
  /// Repeats `attempt` after a `NetworkError`, until it has failed too often without `progress` having grown.
  void with_retries(const std::function<void()>& attempt, const std::function<std::int64_t()>& progress) const;
  HttpRequest request_for(const std::string& revision, const std::string& name) const;
  /// Follows redirects, but for a HEAD only as long as they do not describe the file.
  HttpResponse send(HttpRequest request) const;
  void require_success(const HttpResponse& response, const std::string& revision) const;
  void continue_download(const RemoteFile& file, const std::filesystem::path& partial) const;

  const std::string& id_;
  const HubOptions& options_;
  bool retries_;
};

}  // namespace tessera::detail
