// Stands in for cudnn.cpp in a build without cuDNN's front end.

#include "cuda/attention/fused.hpp"

namespace tessera::detail::cuda {

std::unique_ptr<FusedAttention> make_fused_attention(cudaStream_t /*stream*/, bool /*unordered_sums*/) {
  return nullptr;
}

}  // namespace tessera::detail::cuda
