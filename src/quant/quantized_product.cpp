#include "quant/quantized_product.hpp"

#include "quant/quantization_state.hpp"
#include "runtime/hash.hpp"
#include "tensor/local.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {
namespace {

GemmOperand without_factors(GemmOperand operand) {
  if (!operand.scales->zero_points) return {operand.values};
  operand.scales->factors = operand.values.device().full(DType::float32, operand.scales->factors.shape(), 1);
  return operand;
}

}  // namespace

QuantizedProduct::QuantizedProduct(Product product, const Recipe& recipe, ParameterState* owner)
    : product_(std::move(product)),
      recipe_(recipe),
      owner_(owner != nullptr ? owner->shared_from_this() : nullptr),
      history_(recipe.history || owner == nullptr ? recipe.history : owner->history) {
  if (owner != nullptr) owner->note_run(recipe);
  if (recipe.quantizes()) recipe.check();
  if (!recipe.needs_history() || history_) return;
  throw InputError("the recipe " + recipe.name + " keeps state between steps. Give it an AmaxHistory of its own" +
                   (owner != nullptr ? ", or call keep_amax_history on " + owner->subject() : "") + ".");
}

LocalProduct QuantizedProduct::forward(const Value& a, const Value& b) {
  const std::array operands{&a, &b};
  const std::array uses{uses_of(0, a, is_recorded(b)), uses_of(1, b, is_recorded(a))};
  for (std::size_t i = 0; i < 2; ++i) {
    if (a.rank().tape().recording) observe(part(i), *uses[i].forward);
    if (!is_recorded(*operands[i])) continue;
    backward_[i] = {operands[i]->form().in(place(i).gradient()), uses[1 - i].residual, uses[i].forward->mask};
  }
  if (owner_ && backward_[1].residual && recipe_.gradient_mask && recipe_.weights.calibration.clips()) {
    weight_mask_ = owner_->range_mask(encoding_of(recipe_.weights, b, outer(1), product_.inner, true), history_);
  }
  return product_.prepare(uses[0].forward->operand, uses[1].forward->operand, product_.result);
}

std::vector<EncodingRequest> QuantizedProduct::gradient_requests(const Value& gradient) const {
  Rank& rank = gradient.rank();
  std::vector<EncodingRequest> requests;
  for (std::size_t i = 0; i < 2; ++i) {
    if (!backward_[i].residual || !recipe_.gradients.quantizes()) continue;
    EncodingRequest request{
        with_range(encoding_of(recipe_.gradients, gradient, outer(i), outer(1 - i)), history_.get(), Part::gradients),
        {.multiplier = absorbs(i) ? &*backward_[i].residual->operand.scales : nullptr,
         .counts = range_error_counts(rank, Part::gradients)}};
    if (recipe_.stochastic_rounding)
      request.use.noise = hash_text(hash_step(rounding_seed(rank), i), owner_ ? owner_->name : "");
    const bool same_codes = !requests.empty() && !absorbs(0) && !absorbs(1) && requests[0].encoding == request.encoding;
    if (!same_codes) requests.push_back(request);
  }
  return requests;
}

std::array<std::optional<GemmOperand>, 2> QuantizedProduct::gradient_operands(const Value& gradient,
                                                                              std::span<const Encoded> made) const {
  std::array<std::optional<GemmOperand>, 2> operands;
  for (const Encoded& encoded : made) observe(Part::gradients, encoded);
  if (backward_[0].residual) operands[0] = made.empty() ? GemmOperand{gradient} : made.front().operand;
  if (backward_[1].residual) operands[1] = made.empty() ? GemmOperand{gradient} : made.back().operand;
  return operands;
}

LocalProduct QuantizedProduct::backward(std::size_t i, const GemmOperand& gradient) const {
  const GemmOperand& other = backward_[i].residual->operand;
  return product_.prepare(gradient, absorbs(i) ? without_factors(other) : other, backward_[i].form);
}

Value QuantizedProduct::masked(std::size_t i, Value term) const {
  if (backward_[i].mask) term = backward_[i].mask->apply(term);
  if (i == 0 || !weight_mask_) return term;
  term = moved(term, owner_->accumulator_layout());
  return zip(kernels::BinaryOp::multiply, term, *weight_mask_, term.form());
}

Array QuantizedProduct::sum_for(const LocalProduct& term) const {
  // A CPU gains more from merging the products of one input.
  if (!owner_ || has_mask(1) || !term.natural.device().preferences().gpu_fusions) return {};
  return owner_->gradient_to_add_to(term.natural.layout);
}

Encoding QuantizedProduct::encoding_of(const Quantizer& wanted, const Value& x, const Names& kept, const Names& summed,
                                       bool marks) const {
  const Granularity granularity = wanted.effective_granularity();
  const std::array<ScaleBlock, 4> blocks{
      ScaleBlock::per_tensor(), ScaleBlock::per_row(), {1, recipe_.tile}, {recipe_.tile, recipe_.tile}};
  const Names& dims = x.layout().names();
  // A gradient's rows can absorb the experts' scales only if all experts have the same.
  const bool shared = granularity == Granularity::tensor || (product_.grouped && recipe_.reuses_codes(wanted));
  const Tiling tiling{product_.batch | (dims - kept - summed), kept, summed,
                      blocks[static_cast<std::size_t>(granularity)], shared};
  // The mesh decides which tokens share a tile of an expert's rows. With power-of-two scales, a value rounds the same
  // whichever tokens those are.
  const Names along = granularity == Granularity::block  ? kept | summed
                      : granularity == Granularity::tile ? summed
                                                         : Names();
  const bool power_of_two = product_.grouped && wanted.type != DType::int8 && along.contains(*product_.grouped);
  return {wanted, tiling.facing(dims), power_of_two, marks};
}

auto QuantizedProduct::unquantized(std::size_t i, const Value& x) const -> SharedEncoded {
  return std::make_shared<Encoded>(
      Encoded{i == 1 && owner_ ? owner_->unquantized(x, place(i)) : GemmOperand{moved(x, place(i))}});
}

auto QuantizedProduct::quantized(std::size_t i, const Value& x, std::vector<Encoding> encodings) const
    -> std::vector<SharedEncoded> {
  if (i == 0 || !owner_) {
    for (Encoding& encoding : encodings) encoding = with_range(encoding, history_.get(), part(i));
    return encode_once(x, place(i), encodings, part(i));
  }
  std::vector<SharedEncoded> made;
  made.reserve(encodings.size());
  for (const Encoding& encoding : encodings)
    made.push_back(std::make_shared<Encoded>(owner_->quantized(place(i), encoding, history_)));
  return made;
}

auto QuantizedProduct::uses_of(std::size_t i, const Value& x, bool with_residual) const -> Uses {
  const Quantizer& wanted = quantizer(i);
  if (!wanted.quantizes()) {
    const SharedEncoded plain = unquantized(i, x);
    return {plain, plain};
  }
  const bool marks = recipe_.gradient_mask && wanted.calibration.clips();
  std::vector encodings{encoding_of(wanted, x, outer(i), product_.inner, marks)};
  const bool keeps_codes = recipe_.reuses_codes(wanted) || recipe_.residuals == Residuals::requantized;
  if (with_residual && recipe_.residuals == Residuals::requantized) {
    const Encoding across = encoding_of(wanted, x, product_.inner, outer(i));
    if (across != encoding_of(wanted, x, outer(i), product_.inner)) encodings.push_back(across);
  }
  const SharedEncoded original = with_residual && !keeps_codes ? unquantized(i, x) : nullptr;
  const std::vector<SharedEncoded> made = quantized(i, x, encodings);
  if (original) return {made.front(), original};
  const bool in_fp8 = wanted.type != DType::int8 && recipe_.gradients.quantizes();
  if (i == 1 && owner_ && with_residual && in_fp8 && x.device().preferences().tensor_cores)
    return {made.front(), std::make_shared<Encoded>(owner_->transposed_codes(place(i), encodings.back(), history_))};
  return {made.front(), made.back()};
}

void QuantizedProduct::observe(Part what, const Encoded& encoded) const {
  if (history_ && recipe_.needs_history() && encoded.largest) history_->observe(what, encoded.largest);
}

}  // namespace tessera::detail
