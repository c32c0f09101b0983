// Stands in for cudnn.cpp in a build without cuDNN's front end.

#include "cuda/attention/fused.hpp"

namespace tessera::detail::cuda {
namespace {

class AbsentAttention final : public FusedAttention {
 public:
  FusedPlan prepare(const FusedShape& /*shape*/) override { return {.refusal = "this build has no cuDNN"}; }
  void start(const FusedShape& /*shape*/, const FusedArrays& /*arrays*/, void* /*workspace*/) override {}
};

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(cudaStream_t /*stream*/, bool /*unordered_sums*/) {
  return std::make_unique<AbsentAttention>();
}

}  // namespace tessera::detail::cuda
