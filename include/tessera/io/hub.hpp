#pragma once
// Models from the Hugging Face hub, in the cache that its own clients use.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace tessera {

/// Where models come from and where they are kept. Start from `from_environment()`.
struct HubOptions {
  std::string endpoint = "https://huggingface.co";  ///< The hub, or a mirror of it.
  std::filesystem::path cache{};                    ///< The folder that keeps downloads. It must be set.
  std::string token{};                              ///< Sent to the endpoint alone.
  bool offline = false;                             ///< Makes no request, and uses what the cache has.
  double stall_seconds = 60;                        ///< After so long without a byte, a request is tried again.
  /// Told how many of a file's bytes have arrived.
  std::function<void(const std::string& file, std::int64_t done, std::int64_t total)> on_progress{};
  /// Told of what the user should know, such as a damaged file that is fetched again.
  std::function<void(const std::string&)> on_note{};

  /// From `HF_ENDPOINT`, `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN` or the token that `hf auth login` stored, and
  /// `HF_HUB_OFFLINE`.
  static HubOptions from_environment();
};

/// Whether it has the form `owner/name` or `owner/name@revision`.
bool is_hub_id(std::string_view text);

/// One revision of a model. What the cache lacks is downloaded and verified, by one process of a machine at a time.
///
/// A model that is missing, gated or not in an offline cache is an `InputError`. A failing network is an `Error`.
class HubModel {
 public:
  /// Finds the revision's commit, from the cache if the hub cannot be reached. Fetches the config and the tokenizer.
  explicit HubModel(std::string_view id, HubOptions options = HubOptions::from_environment());

  /// A model folder within the cache.
  const std::filesystem::path& folder() const { return folder_; }
  /// Adds the safetensors weights to it.
  void fetch_weights() const;

 private:
  void find_commit(const std::string& revision);
  void update_ref() const;
  /// False if the model has no such file.
  bool fetch(const std::string& name) const;

  std::string id_, commit_;
  HubOptions options_;
  std::filesystem::path repository_, folder_;
  std::filesystem::path outdated_ref_;  // It leads to the older commit until this one is whole.
};

}  // namespace tessera
