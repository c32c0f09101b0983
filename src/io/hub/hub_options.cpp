#include <algorithm>

#include "io/file.hpp"
#include "runtime/environment.hpp"
#include "runtime/letter_case.hpp"
#include "tessera/io/hub.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {

HubOptions HubOptions::from_environment() {
  namespace fs = std::filesystem;
  using detail::process_environment;
  const fs::path user = process_environment("HOME").value_or(".");
  const auto path_in = [&](const char* name, const fs::path& otherwise) {
    const std::string text = process_environment(name).value_or(otherwise);
    return text.starts_with("~/") ? user / text.substr(2) : fs::path(text);
  };
  const fs::path home = path_in("HF_HOME", path_in("XDG_CACHE_HOME", user / ".cache") / "huggingface");

  HubOptions options;
  options.endpoint = process_environment("HF_ENDPOINT").value_or(options.endpoint);
  options.cache = path_in("HF_HUB_CACHE", path_in("HUGGINGFACE_HUB_CACHE", home / "hub"));
  const std::string offline = detail::lower_case(process_environment("HF_HUB_OFFLINE").value_or(""));
  options.offline = offline == "1" || offline == "true" || offline == "yes" || offline == "on";
  if (const auto patience = process_environment("HF_HUB_DOWNLOAD_TIMEOUT"))
    options.stall_seconds = std::max(options.stall_seconds, std::strtod(patience->c_str(), nullptr));
  options.token = process_environment("HF_TOKEN").value_or("");
  if (const fs::path stored = path_in("HF_TOKEN_PATH", home / "token");
      options.token.empty() && detail::entry_exists(stored)) {
    options.token = detail::InputFile(stored).read_text(0, 4096);
  }
  std::erase_if(options.token, [](unsigned char c) { return c <= ' '; });
  return options;
}

}  // namespace tessera
