#include "tessera/quant/product.hpp"

#include <array>

#include "quant/parameter_state.hpp"
#include "quant/quantization_state.hpp"
#include "runtime/hash.hpp"
#include "tensor/local.hpp"
#include "tensor/tape.hpp"
#include "tessera/quant/grouped.hpp"

namespace tessera::detail {
namespace {

/// A product under a recipe. Operand 0 is the activations and operand 1 the weights.
class QuantizedProduct {
 public:
  /// `owner` is the parameter whose value operand 1 is, if any. It makes its codes only once per change.
  QuantizedProduct(Product product, const Recipe& recipe, ParameterState* owner)
      : product_(std::move(product)),
        recipe_(recipe),
        owner_(owner != nullptr ? owner->shared_from_this() : nullptr),
        history_(recipe.history || owner == nullptr ? recipe.history : owner->history) {
    recipe.check();
    if (!recipe.needs_history() || history_) return;
    throw InputError("the recipe " + recipe.name + " keeps state between steps. Give it an AmaxHistory of its own" +
                     (owner != nullptr ? ", or call keep_amax_history on " + owner->subject() : "") + ".");
  }

  Value run(const Value& a, const Value& b) {
    const std::array<const Value*, 2> operands{&a, &b};
    std::array<std::shared_ptr<const Encoded>, 2> forward;
    for (std::size_t i = 0; i < 2; ++i) {
      const bool marks = recipe_.gradient_mask && quantizer(i).calibration.clips();
      forward[i] = operand(i, *operands[i], outer(i), product_.inner, marks);
    }
    const Value result = product_.multiply(forward[0]->factor, forward[1]->factor, product_.result, a.dtype());

    for (std::size_t i = 0; i < 2; ++i) {
      if (a.rank().tape().recording) observe(part(i), *forward[i]);
      if (!is_recorded(*operands[i])) continue;
      backward_[i] = {operands[i]->form().in(place(i).gradient()), residual(1 - i, *operands[1 - i], forward[1 - i]),
                      forward[i]->mask};
    }
    if (owner_ && backward_[1].residual && recipe_.gradient_mask && recipe_.weights.calibration.clips()) {
      weight_mask_ = owner_->range_mask(encoding_of(recipe_.weights, b, outer(1), product_.inner, true), history_);
    }
    return record(result, {&a, &b}, [self = std::move(*this)](const Value& gradient, const Inputs& inputs) {
      self.differentiate(gradient, inputs);
    });
  }

 private:
  /// What an operand's gradient needs.
  struct Backward {
    Form form;
    std::shared_ptr<const Encoded> residual;  ///< Of the other operand.
    std::optional<RangeMask> mask;
  };

  static Part part(std::size_t i) { return i == 0 ? Part::activations : Part::weights; }
  const Quantizer& quantizer(std::size_t i) const { return i == 0 ? recipe_.activations : recipe_.weights; }
  const Layout& place(std::size_t i) const { return i == 0 ? product_.a : product_.b; }
  /// The operand's dimensions that the result has too.
  const Names& outer(std::size_t i) const { return i == 0 ? product_.rows : product_.columns; }

  /// For a product that keeps the dimensions `kept` of `x`, and sums over `summed`.
  Encoding encoding_of(const Quantizer& wanted, const Value& x, const Names& kept, const Names& summed,
                       bool marks = false) const {
    const Granularity granularity = wanted.effective_granularity();
    const std::array<ScaleBlock, 4> blocks{
        ScaleBlock::per_tensor(), ScaleBlock::per_row(), {1, recipe_.tile}, {recipe_.tile, recipe_.tile}};
    const Names& dims = x.layout().names();
    // A gradient's rows can absorb the experts' scales only if all experts have the same.
    const bool shared = granularity == Granularity::tensor || (product_.grouped && recipe_.reuses_codes(wanted));
    const Tiling tiling{product_.batch | (dims - kept - summed), kept, summed,
                        blocks[static_cast<std::size_t>(granularity)], shared};
    // Which tokens meet in a tile of an expert's rows depends on the mesh. A power of two rounds alike in any company.
    const Names along = granularity == Granularity::block  ? kept | summed
                        : granularity == Granularity::tile ? summed
                                                           : Names();
    const bool power_of_two = product_.grouped && wanted.type != DType::int8 && along.contains(*product_.grouped);
    return {wanted, tiling.facing(dims), power_of_two, marks};
  }

  std::shared_ptr<const Encoded> unquantized(std::size_t i, const Value& x) const {
    const bool stored = i == 1 && owner_ && owner_->codes();
    return std::make_shared<Encoded>(Encoded{stored ? owner_->as_stored(place(i)) : Factor{moved(x, place(i))}});
  }

  std::shared_ptr<const Encoded> operand(std::size_t i, const Value& x, const Names& kept, const Names& summed,
                                         bool marks) const {
    if (!quantizer(i).quantizes()) return unquantized(i, x);
    const Encoding encoding = encoding_of(quantizer(i), x, kept, summed, marks);
    if (i == 1 && owner_) return std::make_shared<Encoded>(owner_->quantized(place(i), encoding, history_));
    return encode_once(x, place(i), with_range(encoding, history_.get(), part(i)), part(i));
  }

  /// Operand `i` as the other operand's gradient takes it.
  std::shared_ptr<const Encoded> residual(std::size_t i, const Value& x,
                                          const std::shared_ptr<const Encoded>& forward) const {
    if (!quantizer(i).quantizes() || recipe_.reuses_codes(quantizer(i))) return forward;
    if (recipe_.residuals != Residuals::requantized) return unquantized(i, x);
    const bool alike = encoding_of(quantizer(i), x, outer(i), product_.inner) ==
                       encoding_of(quantizer(i), x, product_.inner, outer(i));
    return alike ? forward : operand(i, x, product_.inner, outer(i), false);
  }

  void observe(Part what, const Encoded& encoded) const {
    if (history_ && recipe_.needs_history() && encoded.largest) history_->observe(what, encoded.largest);
  }

  void differentiate(const Value& gradient, const Inputs& inputs) const {
    Rank& rank = gradient.rank();
    QuantizationState::of(rank).latest.clear();
    std::optional<std::pair<Encoding, Factor>> made;  // Both products may want the same codes.
    for (std::size_t i = 0; i < 2; ++i) {
      const auto& [form, residual, mask] = backward_[i];
      if (!residual) continue;
      Factor own{gradient};
      Factor other = residual->factor;
      if (recipe_.gradients.quantizes()) {
        // A forward scale lies along what this product sums over, so the gradient absorbs it and the codes enter bare.
        const bool absorbs = recipe_.reuses_codes(quantizer(1 - i));
        const Encoding encoding = with_range(encoding_of(recipe_.gradients, gradient, outer(i), outer(1 - i)),
                                             history_.get(), Part::gradients);
        if (made && !absorbs && made->first == encoding) {
          own = made->second;
        } else {
          made.reset();
          own = encode_gradient(gradient, encoding, absorbs ? &*other.scales : nullptr, i);
          if (!absorbs) made.emplace(encoding, own);
        }
        if (absorbs) other = without_factors(other);
      }
      Value term = product_.multiply(own, other, form, inputs.dtype(i));
      if (mask) term = mask->apply(term);
      if (i == 1 && weight_mask_) {
        term = moved(term, owner_->accumulator_layout());
        term = zip(kernels::Binary::multiply, term, *weight_mask_, term.form());
      }
      inputs.give(i, term);
    }
  }

  Factor encode_gradient(const Value& gradient, const Encoding& encoding, const Scales* multiplier,
                         std::size_t i) const {
    Rank& rank = gradient.rank();
    EncodingUse use{.multiplier = multiplier, .counts = loss_counts(rank, Part::gradients)};
    if (recipe_.stochastic_rounding)
      use.noise = hash_text(hash_step(rounding_seed(rank), i), owner_ ? owner_->name : "");
    const Encoded encoded = encode(gradient, encoding, use);
    observe(Part::gradients, encoded);
    return encoded.factor;
  }

  static Factor without_factors(Factor factor) {
    if (!factor.scales->zero_points) return {factor.values};
    factor.scales->factors = factor.values.device().full(DType::float32, factor.scales->factors.shape(), 1);
    return factor;
  }

  Product product_;
  Recipe recipe_;
  std::shared_ptr<ParameterState> owner_;
  std::shared_ptr<AmaxHistory> history_;
  std::array<Backward, 2> backward_;
  std::optional<Value> weight_mask_;  // Where the parameter is stored, so that it need not be gathered.
};

Value run_with_recipe(const Product& product, const Value& a, const Value& b, const Recipe& recipe,
                      ParameterState* owner = nullptr) {
  if (owner != nullptr && owner->last_run != recipe) owner->last_run = recipe;
  if (recipe.quantizes()) return QuantizedProduct(product, recipe, owner).run(a, b);
  return owner != nullptr && owner->codes() ? run_product(product, a, b, owner->as_stored(product.b))
                                            : run_product(product, a, b);
}

}  // namespace

Value einsum(const Value& a, const Value& b, const Layout& out, const Recipe& recipe) {
  return reshard(run_with_recipe(plan_einsum(a, b, out), a, b, recipe), out);
}

Value einsum(const Value& x, const AnyParameter& weight, const Layout& in_use, const Layout& out,
             const std::optional<Recipe>& recipe) {
  const Value w = use_parameter(weight.state(), in_use, x.dtype());
  return reshard(run_with_recipe(plan_einsum(x, w, out), x, w, recipe ? *recipe : weight.recipe(), &weight.state()),
                 out);
}

Value gmm(const Value& x, const Value& w, const Value& sizes, const Recipe& recipe) {
  return run_with_recipe(plan_gmm(x, w, sizes), x, w, recipe);
}

Value gmm(const Value& x, const AnyParameter& weight, const Layout& in_use, const Value& sizes,
          const std::optional<Recipe>& recipe) {
  const Value w = use_parameter(weight.state(), in_use, x.dtype());
  return run_with_recipe(plan_gmm(x, w, sizes), x, w, recipe ? *recipe : weight.recipe(), &weight.state());
}

Value tgmm(const Value& a, const Value& b, const Value& sizes, const Recipe& recipe) {
  return run_with_recipe(plan_tgmm(a, b, sizes), a, b, recipe);
}

}  // namespace tessera::detail
