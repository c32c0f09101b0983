#include "hub/remote.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "formats/file.hpp"
#include "hub/checksum.hpp"
#include "hub/variables.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::string_view letters_and_digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

std::string url_escaped(std::string_view text, char kept = '.') {
  std::string out;
  for (const char c : text) {
    const bool plain =
        letters_and_digits.find(c) != std::string_view::npos || c == '.' || c == '-' || c == '_' || c == kept;
    out += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return out;
}

std::int64_t size_so_far(const std::filesystem::path& partial) {
  return entry_exists(partial) ? InputFile(partial).size() : 0;
}

/// The hub's own header reads as in `"resolvers";r=0;t=55`: the requests that remain, and the seconds until there are
/// more.
std::optional<std::int64_t> wait_asked_by(const HttpResponse& response) {
  std::string limits = response.status == 429 ? response.header("ratelimit") : "";
  std::erase(limits, ' ');
  constexpr std::string_view spent = ";r=0;t=";
  const std::size_t place = limits.find(spent);
  if (place == std::string::npos) return response.retry_after;
  limits.erase(0, place + spent.size());
  return parse_number<std::int64_t>(limits.substr(0, limits.find_first_not_of("0123456789")));
}

}  // namespace

bool is_commit(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

void RemoteModel::with_retries(const std::function<void()>& attempt,
                               const std::function<std::int64_t()>& progress) const {
  constexpr int max_retries = 5;
  constexpr double longest_wait = 24 * 3600;
  std::int64_t furthest = progress();
  for (int failures = 0;;) {
    try {
      return attempt();
    } catch (const NetworkError& error) {
      failures = progress() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, progress());
      if (!retries_ || failures > max_retries) throw;
      // The hub rounds its wait down to whole seconds.
      const double seconds = error.wait_seconds ? static_cast<double>(*error.wait_seconds) + 1
                                                : options_.retry_seconds * std::min((1 << failures) / 2, 8);
      if (seconds > longest_wait) throw;
      if (options_.on_note && seconds > 0)
        options_.on_note(fmt::format("fetching {}: {}; trying again in {:g} s", id_, error.what(), seconds));
      std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    }
  }
}

HttpRequest RemoteModel::request_for(const std::string& revision, const std::string& name) const {
  const std::string endpoint = options_.endpoint.substr(0, options_.endpoint.find_last_not_of('/') + 1);
  return {.url = fmt::format("{}/{}/resolve/{}/{}", endpoint, id_, url_escaped(revision), url_escaped(name, '/')),
          .stall_seconds = options_.stall_seconds};
}

HttpResponse RemoteModel::send(HttpRequest request) const {
  const std::string home = origin_of_url(options_.endpoint);
  std::string commit;
  for (int redirects = 0; redirects < 10; ++redirects) {
    request.token = origin_of_url(request.url) == home ? options_.token : "";
    HttpResponse response = send_request(request);
    commit = response.headers.try_emplace("x-repo-commit", commit).first->second;
    const bool describes = response.headers.contains("x-linked-etag") && response.headers.contains("x-linked-size");
    if (response.redirect.empty() || (!request.take && describes)) return response;
    request.url = response.redirect;
  }
  throw Error(fmt::format("{}: {} redirects without end", id_, home));
}

void RemoteModel::require_success(const HttpResponse& response, const std::string& revision) const {
  if (response.status < 400) return;
  const std::string code = response.header("x-error-code"), origin = origin_of_url(options_.endpoint);
  const char* token = !options_.token.empty() ? "check that HF_TOKEN may read it"
                      : is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")
                          ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, which keeps every token from being sent"
                          : "set HF_TOKEN to a token that may read it";
  if (code == "GatedRepo") refuse(id_, "is a gated model. Accept its terms on its page of the hub, and {}.", token);
  if (code == "RevisionNotFound") refuse(id_, "has no revision '{}'", revision);
  // The hub does not tell a stranger whether a private model exists.
  if (code == "RepoNotFound")
    refuse(id_, "is no folder here, and was not found on the hub. If it is private, {}.", token);
  if (response.status == 401 || response.status == 403) {
    refuse(id_, "{} denies access to it (HTTP {}). If it is private or gated, {}.", origin, response.status, token);
  }
  const std::string message = fmt::format("{} answered with HTTP {}", origin, response.status);
  if (response.status == 429) throw NetworkError(message + " (too many requests)", wait_asked_by(response));
  if (response.status >= 500 || response.status == 408) throw NetworkError(message, wait_asked_by(response));
  throw Error(id_ + ": " + message);
}

RemoteModel::Lookup RemoteModel::find(const std::string& revision, const std::string& name) const {
  HttpRequest request = request_for(revision, name);
  request.stall_seconds =
      retries_ ? std::max(options_.lookup_seconds, options_.stall_seconds) : options_.lookup_seconds;
  HttpResponse response;
  const auto ask = [&] {
    response = send(request);
    const std::string code = response.header("x-error-code");
    if (response.status != 404 || (!code.empty() && code != "EntryNotFound")) require_success(response, revision);
  };
  with_retries(ask, [] { return std::int64_t{0}; });
  if (response.status == 404) return {.certain = response.headers.contains("x-error-code")};
  const auto linked = [&](const char* first, const char* second) {
    return response.header(response.headers.contains(first) ? first : second);
  };
  RemoteFile file{name, response.header("x-repo-commit"), linked("x-linked-etag", "etag"), -1};
  if (file.tag.starts_with("W/")) file.tag.erase(0, 2);
  std::erase(file.tag, '"');
  file.size = parse_number<std::int64_t>(linked("x-linked-size", "content-length")).value_or(-1);
  // The commit and the tag become paths.
  const bool safe_tag = !file.tag.empty() && file.tag.size() <= 128 &&
                        file.tag.find_first_not_of(std::string(letters_and_digits) + "-") == std::string::npos;
  if (!is_commit(file.commit) || !safe_tag || file.size < 0) {
    throw Error(fmt::format("{}: {} gave no valid commit, tag and size for {}. Is HF_ENDPOINT a hub?", id_,
                            origin_of_url(options_.endpoint), name));
  }
  return {file};
}

void RemoteModel::continue_download(const RemoteFile& file, const std::filesystem::path& partial) const {
  const Descriptor out(::open(partial.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666));
  if (!out) throw_system_error(partial, "create it", errno);
  HttpRequest request = request_for(file.commit, file.name);
  std::int64_t done = request.first_byte = size_so_far(partial);
  if (done >= file.size) return;
  bool started = false;
  request.take = [&](long status, std::string_view bytes) {
    // A server may ignore the range, and send all.
    if (!std::exchange(started, true) && status == 200) std::filesystem::resize_file(partial, done = 0);
    if (done + std::ssize(bytes) > file.size)
      throw Error(fmt::format("{}: the download of {} has more than its {} bytes", id_, file.name, file.size));
    if (!out.write(std::as_bytes(std::span(bytes)))) throw_system_error(partial, "write it", errno);
    done += std::ssize(bytes);
    if (options_.on_progress) options_.on_progress(file.name, done, file.size);
  };
  require_success(send(request), file.commit);
  if (done < file.size) throw NetworkError("the answer ended early");
}

void RemoteModel::download(const RemoteFile& file, const std::filesystem::path& partial) const {
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      with_retries([&] { continue_download(file, partial); }, [&] { return size_so_far(partial); });
    } catch (const NetworkError& error) {
      throw Error(fmt::format("{}: the download of {} stopped at {} of {} bytes: {}. Run again to resume it.", id_,
                              file.name, size_so_far(partial), file.size, error.what()));
    }
    if (size_so_far(partial) == file.size && matches_tag(partial, file.tag)) return InputFile(partial).sync();
    remove_entry(partial);
    if (attempt == 0 && options_.on_note)
      options_.on_note(fmt::format("{} of {} came corrupt, so it is fetched again", file.name, id_));
  }
  throw Error(fmt::format("{}: the download of {} is corrupt: twice it did not have the checksum {}. It was discarded.",
                          id_, file.name, file.tag));
}

}  // namespace tessera::detail
