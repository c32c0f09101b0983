#pragma once
// Single HTTP requests. Redirects are returned, not followed.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "tessera/runtime/error.hpp"

namespace tessera::detail {

/// A request that got no whole answer, and may get one if it is made again.
struct NetworkError : Error {
  explicit NetworkError(const std::string& message, std::optional<std::int64_t> wait = std::nullopt)
      : Error(message), wait_seconds(wait) {}

  std::optional<std::int64_t> wait_seconds;  ///< The server's `Retry-After`.
};

struct HttpRequest {
  std::string url;
  std::string token{};
  std::int64_t first_byte = 0;
  double stall_seconds = 60;
  /// Gets the body if the status is 200 or 206. Without it the request is a HEAD.
  std::function<void(long status, std::string_view bytes)> take{};
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case names.
  std::string redirect;                        ///< A whole URL, or empty.
  std::optional<std::int64_t> retry_after{};   ///< In seconds, also if the header has a date.

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

HttpResponse send_request(const HttpRequest& request);

/// A URL's scheme, host and port, parsed as `send_request` parses them.
std::string origin_of_url(const std::string& url);

}  // namespace tessera::detail
