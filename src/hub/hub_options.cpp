#include <algorithm>

#include "formats/file.hpp"
#include "hub/variables.hpp"
#include "runtime/parse_number.hpp"
#include "tessera/hub/hub.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

using detail::is_switched_on;
using detail::process_environment;

/// Replaces a leading `~`, `$NAME` and `${NAME}`, which job files and containers pass on as they are. A name that is
/// not set stays.
std::filesystem::path expanded_path(std::string text) {
  if (text == "~" || text.starts_with("~/")) text.replace(0, 1, process_environment("HOME").value_or("."));
  constexpr const char* in_names = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  for (std::size_t sign = text.find('$'); sign != std::string::npos; sign = text.find('$', sign)) {
    const bool braced = text[sign + 1] == '{';
    const std::size_t first = sign + (braced ? 2 : 1);
    const std::size_t end = std::min(text.find_first_not_of(in_names, first), text.size());
    const char* value = std::getenv(text.substr(first, end - first).c_str());
    if (value == nullptr || (braced && text[end] != '}')) {
      ++sign;
      continue;
    }
    text.replace(sign, end + (braced ? 1 : 0) - sign, value);
    sign += std::string_view(value).size();
  }
  return text;
}

std::filesystem::path path_in(const char* name, const std::filesystem::path& otherwise) {
  const std::optional<std::string> text = process_environment(name);
  return text ? expanded_path(*text) : otherwise;
}

double seconds_in(const char* name, double otherwise) {
  const double seconds = detail::parse_number<double>(process_environment(name).value_or("")).value_or(0);
  return seconds > 0 ? seconds : otherwise;
}

std::string without_white_space(std::string text) {
  std::erase_if(text, [](unsigned char c) { return c <= ' '; });
  return text;
}

std::string implicit_token(const std::filesystem::path& stored) try {
  const std::string given = without_white_space(
      process_environment("HF_TOKEN").value_or(process_environment("HUGGING_FACE_HUB_TOKEN").value_or("")));
  return !given.empty() ? given : without_white_space(detail::InputFile(stored).read_text(0, 16 << 10));
} catch (const InputError&) {
  return "";  // No token is stored, or in a shared folder it is another user's.
}

}  // namespace

HubOptions HubOptions::from_environment() {
  const std::filesystem::path home =
      path_in("HF_HOME", path_in("XDG_CACHE_HOME", expanded_path("~/.cache")) / "huggingface");
  HubOptions options;
  options.endpoint = process_environment("HF_ENDPOINT").value_or(options.endpoint);
  options.cache = path_in("HF_HUB_CACHE", path_in("HUGGINGFACE_HUB_CACHE", home / "hub"));
  options.offline = is_switched_on(process_environment("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
  options.stall_seconds = seconds_in("HF_HUB_DOWNLOAD_TIMEOUT", options.stall_seconds);
  options.lookup_seconds = seconds_in("HF_HUB_ETAG_TIMEOUT", options.lookup_seconds);
  options.symlinks = !is_switched_on("HF_HUB_DISABLE_SYMLINKS");
  if (!is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
    options.token = implicit_token(path_in("HF_TOKEN_PATH", home / "token"));
  return options;
}

}  // namespace tessera
