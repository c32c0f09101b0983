#pragma once
// A hub on the loopback interface. Like the real one, it sends large files from another host.

#include <httplib.h>
#include <openssl/evp.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "support/scratch_folder.hpp"
#include "tessera/hub/hub.hpp"

namespace tessera::test {

class LocalHub {
 public:
  struct Seen {
    bool by_store;
    std::string method, file, range, authorization;
  };

  // What tests set, while no request is under way.
  std::map<std::string, std::string> files;  ///< Of own/model.
  std::string commit = std::string(40, 'a'), forced_tag;
  std::atomic<int> corrupt_answers = 0;
  std::size_t bytes_per_answer = SIZE_MAX, last_byte = SIZE_MAX;  ///< The store hangs up there.
  bool ignores_ranges = false, names_errors = true;
  /// Answers a request to the hub in its place, and returns true, or leaves it alone.
  std::function<bool(const httplib::Request&, httplib::Response&)> interfere;

  LocalHub() {
    hub_.Get(R"(/(\w+/\w+)/resolve/([^/]+)/(.+))",
             [this](const auto& request, auto& response) { resolve(request, response); });
    store_.Get("/(.+)", [this](const auto& request, auto& response) { send_large(request, response); });
    for (httplib::Server* server : {&hub_, &store_}) {
      addresses_.push_back("http://127.0.0.1:" + std::to_string(server->bind_to_any_port("127.0.0.1")));
      threads_.emplace_back([server] { server->listen_after_bind(); });
      while (!server->is_running()) std::this_thread::yield();
    }
  }
  LocalHub(const LocalHub&) = delete;
  LocalHub& operator=(const LocalHub&) = delete;
  ~LocalHub() { stop(); }

  void stop() {
    hub_.stop();
    store_.stop();
    threads_.clear();
  }

  HubOptions options(const ScratchFolder& home) const {
    return {.endpoint = addresses_[0], .cache = home / "hub", .retry_seconds = 0.001};
  }

  /// Since the last call.
  std::vector<Seen> take_requests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(seen_, {});
  }

  static std::string digest(const std::string& bytes, const EVP_MD* kind) {
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_Digest(bytes.data(), bytes.size(), sum, &size, kind, nullptr);
    std::string text;
    for (unsigned i = 0; i < 2 * size; ++i) text += "0123456789abcdef"[sum[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15];
    return text;
  }

 private:
  void note(bool by_store, const httplib::Request& request, const std::string& file) {
    const std::lock_guard lock(mutex_);
    seen_.push_back(
        {by_store, request.method, file, request.get_header_value("Range"), request.get_header_value("Authorization")});
  }

  void resolve(const httplib::Request& request, httplib::Response& response) {
    const std::string id = request.matches[1], revision = request.matches[2], name = request.matches[3];
    note(false, request, name);
    if (interfere && interfere(request, response)) return;
    const auto fail = [&](int status, const char* code) {
      response.status = status;
      response.set_header("X-Error-Code", code);
    };
    if (id == "own/renamed") return response.set_redirect("/own/model/resolve/" + revision + "/" + name, 307);
    if (id == "own/gated" && request.get_header_value("Authorization") != "Bearer secret")
      return fail(401, "GatedRepo");
    if (id != "own/model" && id != "own/gated") return fail(401, "RepoNotFound");
    if (revision != "main" && revision != commit) return fail(404, "RevisionNotFound");
    response.set_header("X-Repo-Commit", commit);
    if (!files.contains(name)) return fail(404, names_errors ? "EntryNotFound" : "");
    const std::string& bytes = files.at(name);
    if (name.ends_with(".safetensors")) {
      response.set_header("X-Linked-Etag", '"' + digest(bytes, EVP_sha256()) + '"');
      response.set_header("X-Linked-Size", std::to_string(bytes.size()));
      return response.set_redirect(addresses_[1] + "/" + name);
    }
    const std::string tag =
        digest("blob " + std::to_string(bytes.size()) + '\0' + bytes, commit.size() == 64 ? EVP_sha256() : EVP_sha1());
    response.set_header("ETag", "W/\"" + (forced_tag.empty() ? tag : forced_tag) + '"');
    response.set_content(bytes, "application/octet-stream");
  }

  void send_large(const httplib::Request& request, httplib::Response& response) {
    note(true, request, request.matches[1]);
    if (ignores_ranges) const_cast<httplib::Request&>(request).ranges.clear();
    std::string bytes = files.at(request.matches[1]);
    if (corrupt_answers-- > 0) bytes.back() ^= 1;
    response.set_content_provider(bytes.size(), "application/octet-stream",
                                  [this, bytes](std::size_t first, std::size_t size, httplib::DataSink& sink) {
                                    const std::size_t count = std::min({size, bytes_per_answer, last_byte - first});
                                    sink.write(bytes.data() + first, count);
                                    return count == size;
                                  });
  }

  httplib::Server hub_, store_;
  std::vector<std::string> addresses_;
  std::mutex mutex_;
  std::vector<Seen> seen_;
  std::vector<std::jthread> threads_;
};

}  // namespace tessera::test
