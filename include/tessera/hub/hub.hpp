#pragma once
// Downloading models from the Hugging Face Hub, into the cache that huggingface_hub uses.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace tessera {

namespace detail {
class RemoteModel;
}

/// Where models come from and where they are kept. Start from `from_environment()`.
struct HubOptions {
  std::string endpoint = "https://huggingface.co";  ///< The hub, or a mirror of it.
  std::filesystem::path cache{};                    ///< The folder that keeps downloads. It must be set.
  std::string token{};                              ///< The access token, which is sent only to the endpoint.
  bool offline = false;                             ///< Makes no request, and uses what the cache has.
  double stall_seconds = 60;                        ///< Timeout: a request that gets no byte for so long is retried.
  /// Progress callback: how many of a file's bytes have arrived.
  std::function<void(const std::string& file, std::int64_t done, std::int64_t total)> on_progress{};
  /// Callback for notices to the user, such as that a damaged file is fetched again.
  std::function<void(const std::string&)> on_note{};
  double lookup_seconds = 10;  ///< Timeout for checking a fully cached model; after it, the cached copy is used.
  /// The backoff before a retry, if the hub names none. It doubles three times, over five retries.
  double retry_seconds = 1;
  bool symlinks = true;  ///< Whether revisions share their files through links.

  /// From the variables that huggingface_hub reads, such as `HF_HOME` and `HF_TOKEN`, and the token that
  /// `hf auth login` stored. With `HF_HUB_DISABLE_IMPLICIT_TOKEN` there is no token.
  static HubOptions from_environment();
};

/// Whether `text` has the form `owner/name` or `owner/name@revision`.
bool is_hub_id(std::string_view text);

/// One revision of a model. What the cache lacks is downloaded and verified, by one process of a machine at a time.
///
/// A model that is missing, gated or not in an offline cache is an `InputError`. A failing network is an `Error`.
class HubModel {
 public:
  /// Finds the revision's commit, and fetches the config and the tokenizer. If that fails for any reason, a model that
  /// is in the cache is used as it is.
  explicit HubModel(std::string_view id, HubOptions options = HubOptions::from_environment());

  /// A model folder within the cache.
  const std::filesystem::path& folder() const { return folder_; }
  /// Downloads the safetensors weights into `folder()`.
  void fetch_weights() const;

 private:
  /// False if the hub or the cache fails.
  bool try_to_update(const std::string& cached);
  /// `whole` is the commit that is fully cached, or empty.
  void update(const std::string& whole);
  std::string find_commit(const detail::RemoteModel& remote) const;
  /// False if the model has no such file. Without a `remote`, only the cache is asked.
  bool fetch(const std::string& name, const detail::RemoteModel* remote) const;

  std::string id_, revision_, commit_;
  HubOptions options_;
  std::filesystem::path folder_;
};

}  // namespace tessera
