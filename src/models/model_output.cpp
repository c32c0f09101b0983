#include "tessera/models/model_output.hpp"

#include "tensor/tape.hpp"
#include "tessera/quant/product.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/gradient.hpp"
#include "tessera/tensor/reshape.hpp"
#include "tessera/tensor/vocabulary.hpp"

namespace tessera {
namespace {

template <class Function>
ShardedTensor<float, Auto> in_own_type(const detail::Value& x, const Function& function) {
  if (x.dtype() == DType::bfloat16) return function(ShardedTensor<bfloat16, Auto>(detail::trusted, x));
  return function(ShardedTensor<float, Auto>(detail::trusted, x));
}

}  // namespace

/// Calls `function` on the hidden states in the model's compute type, and records only if the model's pass did.
template <class Function>
ModelOutput::Scalar ModelOutput::with_hidden(const Function& function) const {
  std::optional<NoGradients> untracked;
  if (!recorded_) untracked.emplace(hidden_.rank());
  return in_own_type(hidden_, function);
}

Layout ModelOutput::token_layout() const { return hidden_.layout().select({"batch", "length"}).unmarked(); }

detail::Value ModelOutput::hidden_as(DType dtype) const {
  if (dtype == hidden_.dtype()) return hidden_;
  if (dtype == DType::float32) return cast<float>(ShardedTensor<bfloat16, Auto>(detail::trusted, hidden_)).untyped();
  return cast<bfloat16>(ShardedTensor<float, Auto>(detail::trusted, hidden_)).untyped();
}

ModelOutput::Scalar ModelOutput::cross_entropy() const {
  const auto targets = batch_.targets(token_layout());
  return with_hidden([&](const auto& hidden) {
    if (!batch_.has_weights()) return tessera::cross_entropy(hidden, head_, targets);
    return tessera::cross_entropy(hidden, head_, targets, batch_.weights(token_layout()));
  });
}

ShardedTensor<float, Auto> ModelOutput::token_logprobs() const {
  const auto targets = batch_.targets(token_layout());
  return with_hidden([&](const auto& hidden) { return tessera::token_logprobs(hidden, head_, targets); });
}

ModelOutput::Scalar ModelOutput::kl_divergence(const ModelOutput& teacher, float temperature) const {
  const auto weights = batch_.weights(token_layout());
  return with_hidden([&](const auto& hidden) {
    return in_own_type(teacher.hidden_, [&](const auto& taught) {
      return tessera::kl_divergence(hidden, head_, taught, teacher.head_, weights, temperature);
    });
  });
}

ShardedTensor<float, Auto> ModelOutput::logits(std::int64_t first_position) const {
  return with_hidden([&](const auto& hidden) {
    const auto wanted =
        first_position == 0 ? hidden : slice<"length">(hidden, first_position, batch_.length() - first_position);
    return cast<float>(einsum<"batch length vocab">(wanted, head_));
  });
}

ModelOutput ModelOutput::with_aux_loss(const std::optional<Scalar>& aux_loss, std::function<void()> on_backward) const {
  ModelOutput output = *this;
  output.hidden_ =
      detail::with_backward_hook(hidden_, aux_loss ? &aux_loss->untyped() : nullptr, std::move(on_backward));
  if (aux_loss) detail::add_term(output.aux_loss_, detach(*aux_loss));
  return output;
}

ModelOutput::Scalar next_token_loss(const ModelOutput& output) {
  return output.cross_entropy() / output.batch().mean_divisor();
}

detail::Value detail::with_backward_hook(const Value& x, const Value* aux_loss, std::function<void()> on_backward) {
  if (!x.rank().tape().recording) return x;
  std::optional<Form> seed;
  if (aux_loss != nullptr) {
    if (aux_loss->layout().rank() > 0)
      throw InputError("with_aux_loss: [" + to_string(aux_loss->layout()) + "] is no scalar. Sum it first.");
    seed = aux_loss->form().in(aux_loss->layout().gradient());
  }
  // The node is made even if `x` has none, since a backward pass that reaches only the head is training too.
  const auto node = make_node(x.rank(), x.layout().gradient(), x.dtype(),
                              [seed, on_backward = std::move(on_backward)](const Value& gradient, const Inputs& to) {
                                to.give(0, gradient);
                                if (seed) to.give(1, full(*seed, DType::float32, 1));
                                if (on_backward) on_backward();
                              });
  node->inputs = {x.node(), aux_loss != nullptr ? aux_loss->node() : nullptr};
  return x.with_node(node);
}

}  // namespace tessera
