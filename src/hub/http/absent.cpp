// Stands in for the HTTP client in a build without libcurl.

#include "hub/http.hpp"

namespace tessera::detail {

HttpResponse send_request(const HttpRequest& request) { return {0, {}, origin_of_url(request.url)}; }

std::string origin_of_url(const std::string& /*url*/) {
  throw InputError(
      "this tessera was built without libcurl, so it cannot download. Name a folder, or set HF_HUB_OFFLINE=1 to use "
      "the cache.");
}

}  // namespace tessera::detail
