#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tessera/runtime/view.hpp"

namespace tessera::bench {

/// One of oneDNN's ways to compute a float32 product, with all set-up done. It takes the address of b.
struct Peer {
  std::string_view name;
  std::function<void(float* b)> multiply;
};

/// `sgemm` and the matmul primitive, for `out = a b` with b laid out like `b`, on the caller's OpenMP threads.
std::vector<Peer> onednn_peers(const detail::View& a, const detail::View& b, const detail::View& out);

}  // namespace tessera::bench
