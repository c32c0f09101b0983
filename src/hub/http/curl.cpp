#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>
#include <memory>

#include "hub/http.hpp"
#include "runtime/environment.hpp"
#include "runtime/letter_case.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

struct CurlCall {
  const HttpRequest& request;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl{curl_easy_init(), curl_easy_cleanup};
  HttpResponse response{};
  std::exception_ptr failure{};

  void take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) response.headers.clear();  // A proxy's answer comes first.
    const std::size_t colon = line.find(':'), first = line.find_first_not_of(" \t\r\n", colon + 1);
    if (colon == std::string_view::npos || first == std::string_view::npos) return;
    response.headers[lower_case(line.substr(0, colon))] =
        line.substr(first, line.find_last_not_of(" \t\r\n") + 1 - first);
  }

  void take_body(std::string_view bytes) {
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &response.status);
    if (response.status == 200 || response.status == 206) request.take(response.status, bytes);
  }

  /// No exception may pass through libcurl.
  template <void (CurlCall::*Take)(std::string_view)>
  static std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t count, void* self) {
    try {
      (static_cast<CurlCall*>(self)->*Take)({bytes, count});
      return count;
    } catch (...) {
      static_cast<CurlCall*>(self)->failure = std::current_exception();
      return 0;
    }
  }
};

}  // namespace

HttpResponse send_request(const HttpRequest& request) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CurlCall call{request};
  if (started != CURLE_OK || !call.curl) throw Error("libcurl cannot be started");
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(call.curl.get(), option, value); };
  std::array<char, CURL_ERROR_SIZE> cause{};
  const std::string range = fmt::format("{}-", request.first_byte);
  const long patience = std::max(1L, static_cast<long>(std::min(request.stall_seconds, 86400.0)));
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_USERAGENT, "tessera");
  set(CURLOPT_ERRORBUFFER, cause.data());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_NOBODY, request.take ? 0L : 1L);
  set(CURLOPT_CONNECTTIMEOUT, std::min(patience, 20L));
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, patience);
  if (!request.take) set(CURLOPT_TIMEOUT, patience);
  set(CURLOPT_HEADERFUNCTION, &CurlCall::receive<&CurlCall::take_header>);
  set(CURLOPT_HEADERDATA, &call);
  set(CURLOPT_WRITEFUNCTION, &CurlCall::receive<&CurlCall::take_body>);
  set(CURLOPT_WRITEDATA, &call);
  if (request.first_byte > 0) set(CURLOPT_RANGE, range.c_str());
  if (!request.token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  // Those who sit behind a proxy have set one of these for the Python client.
  for (const char* name : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const auto file = process_environment(name)) set(CURLOPT_CAINFO, file->c_str());
  }
  if (const auto folder = process_environment("SSL_CERT_DIR")) set(CURLOPT_CAPATH, folder->c_str());
  const std::string origin = origin_of_url(request.url);
  // libcurl reads the other variables of proxies in either case.
  if (const auto proxy = process_environment("HTTP_PROXY");
      proxy && origin.starts_with("http:") && !process_environment("http_proxy"))
    set(CURLOPT_PROXY, proxy->c_str());

  const CURLcode status = curl_easy_perform(call.curl.get());
  if (call.failure) std::rethrow_exception(call.failure);
  if (status != CURLE_OK)
    throw NetworkError(fmt::format("{}: {}", origin, cause[0] != '\0' ? cause.data() : curl_easy_strerror(status)));
  const char* redirect = nullptr;
  curl_easy_getinfo(call.curl.get(), CURLINFO_RESPONSE_CODE, &call.response.status);
  curl_easy_getinfo(call.curl.get(), CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) call.response.redirect = redirect;
  curl_off_t wait = 0;
  curl_easy_getinfo(call.curl.get(), CURLINFO_RETRY_AFTER, &wait);
  if (call.response.headers.contains("retry-after")) call.response.retry_after = std::max<std::int64_t>(wait, 0);
  return call.response;
}

std::string origin_of_url(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return lower_case(text != nullptr ? text : "");
  };
  const bool valid = curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
  const std::string scheme = valid ? part(CURLUPART_SCHEME) : "";
  if (scheme != "http" && scheme != "https") refuse(url.substr(0, url.find('?')), "is not an http or https address");
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

}  // namespace tessera::detail
