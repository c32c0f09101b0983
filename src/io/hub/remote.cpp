#include "io/hub/remote.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "io/file.hpp"
#include "io/hub/checksum.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::string_view letters_and_digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

std::string url_escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const bool plain = letters_and_digits.find(c) != std::string_view::npos || c == '.' || c == '-' || c == '_';
    out += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return out;
}

std::int64_t size_so_far(const std::filesystem::path& partial) {
  return entry_exists(partial) ? InputFile(partial).size() : 0;
}

/// Gives up after three failures in a row in which `progress` has not grown.
template <class Attempt, class Progress>
auto with_retries(const Attempt& attempt, const Progress& progress) {
  std::int64_t furthest = progress();
  for (int failures = 0;;) {
    try {
      return attempt();
    } catch (const NetworkError&) {
      failures = progress() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, progress());
      if (failures == 3) throw;
      std::this_thread::sleep_for(std::chrono::milliseconds(300 * failures * failures));
    }
  }
}

}  // namespace

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HttpRequest RemoteModel::request_for(const std::string& revision, const std::string& name) const {
  const std::string endpoint = options_.endpoint.substr(0, options_.endpoint.find_last_not_of('/') + 1);
  return {.url = fmt::format("{}/{}/resolve/{}/{}", endpoint, id_, url_escaped(revision), url_escaped(name)),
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
  const char* token =
      options_.token.empty() ? "set HF_TOKEN to a token that may read it" : "check that HF_TOKEN may read it";
  if (code == "GatedRepo") refuse(id_, "is a gated model. Accept its terms on its page of the hub, and {}.", token);
  if (code == "RevisionNotFound") refuse(id_, "has no revision '{}'", revision);
  // The hub does not tell a stranger whether a private model exists.
  if (code == "RepoNotFound")
    refuse(id_, "is no folder here, and was not found on the hub. If it is private, {}.", token);
  if (response.status == 401 || response.status == 403) {
    refuse(id_, "{} denies access to it (HTTP {}). If it is private or gated, {}.", origin, response.status, token);
  }
  const std::string message = fmt::format("{} answered with HTTP {}", origin, response.status);
  if (response.status >= 500 || response.status == 408 || response.status == 429) throw NetworkError(message);
  throw Error(id_ + ": " + message);
}

RemoteModel::Lookup RemoteModel::find(const std::string& revision, const std::string& name) const {
  const auto ask = [&] {
    HttpResponse answer = send(request_for(revision, name));
    const std::string code = answer.header("x-error-code");
    if (answer.status != 404 || (!code.empty() && code != "EntryNotFound")) require_success(answer, revision);
    return answer;
  };
  const HttpResponse response = with_retries(ask, [] { return std::int64_t{0}; });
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
