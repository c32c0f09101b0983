#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tessera/runtime/view.hpp"

namespace tessera::bench {

/// One of oneDNN's ways to compute a product, with all set-up done. It takes the address of b.
struct Peer {
  std::string_view name;
  std::function<void(std::byte* b)> multiply;
};

/// The types in which oneDNN is a peer here: float32, and bfloat16 if the processor has instructions for it.
std::vector<DType> onednn_types();

/// oneDNN's matmul primitive, and for float32 its `sgemm` too. They compute a float32
/// `out = a b` with b laid out like `b`, on the caller's OpenMP threads.
std::vector<Peer> onednn_peers(const detail::View& a, const detail::View& b, const detail::View& out);

}  // namespace tessera::bench
