#pragma once
// The language model. `Decoder` supplies the embedding, the last norm, the head, the loss and generation.

#include <tessera/models/decoder.hpp>
#include <vector>

#include "mixture.hpp"

namespace custom_moe {

/// Attention and the mixture read one normalised input side by side.
class ParallelBlock {
 public:
  ParallelBlock(Rank& rank, const Sizes& sizes)
      : norm_(rank, sizes.width, /*epsilon=*/1e-6F),
        attention_(rank, {.width = sizes.width,
                          .heads = sizes.heads,
                          .kv_heads = sizes.heads,
                          .head_dim = sizes.width / sizes.heads}),
        mixture_(rank, sizes) {}

  Stream operator()(const Stream& x, const Pass& pass) const {
    const Stream normed = norm_(x);
    // The statements fix the order of the two blocks' collectives, which the operands of one sum would leave open.
    const Stream attended = attention_(reshard<BlockInputSpec<Rules>>(normed), pass.attention);
    return x + attended + mixture_(normed, pass);
  }

  const Mixture& mixture() const { return mixture_; }

  void visit(ParameterVisitor& visitor) const {
    visitor("norm", norm_);
    visitor("attention", attention_);
    visitor("mixture", mixture_);
  }

 private:
  RmsNorm<Rules, "embed"> norm_;
  SelfAttention<float, Rules> attention_;
  Mixture mixture_;
};

class CosineMoe : public Decoder<float, Rules> {
 public:
  CosineMoe(Rank& rank, const Sizes& sizes)
      : Decoder(rank, {.vocab_size = Sizes::vocabulary, .hidden_size = sizes.width}, {.bias_rate = 0.01F}) {
    for (std::int64_t i = 0; i < sizes.blocks; ++i) watch(blocks_.emplace_back(rank, sizes).mixture().router().state());
  }

  bool uses_cache() const override { return true; }
  std::int64_t layer_count() const override { return std::ssize(blocks_); }
  Stream layer(std::int64_t index, const Stream& x, Pass& pass) const override { return blocks_[index](x, pass); }

 private:
  void visit_layers(ParameterVisitor& visitor) const override { visitor("blocks", blocks_); }

  std::vector<ParallelBlock> blocks_;
};

}  // namespace custom_moe
