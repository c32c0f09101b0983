#pragma once

#include <array>
#include <memory>
#include <optional>

#include "parameter/parameter_state.hpp"
#include "tessera/quant/amax_history.hpp"

namespace tessera::detail {

/// Prepares the operands of a layer's forward and two backward GEMMs under a recipe, which may quantize nothing.
/// Operand 0 is the activations and operand 1 the weights.
class QuantizedProduct {
 public:
  /// `owner` is the parameter behind operand 1, if any. It caches its codes until the weights change.
  QuantizedProduct(Product product, const Recipe& recipe, ParameterState* owner);

  /// Quantizes the operands, and saves what the backward pass needs for those that require a gradient.
  LocalProduct forward(const Value& a, const Value& b);

  /// How the backward GEMMs want the output gradient quantized.
  std::vector<EncodingRequest> gradient_requests(const Value& gradient) const;
  /// The output gradient for each operand's backward GEMM, given what those requests `made`. Empty for an operand that
  /// needs no gradient.
  std::array<std::optional<GemmOperand>, 2> gradient_operands(const Value& gradient,
                                                              std::span<const Encoded> made) const;
  /// The GEMM for operand `i`'s gradient, given entry `i` of `gradient_operands`.
  LocalProduct backward(std::size_t i, const GemmOperand& gradient) const;
  /// Whether `masked` changes anything.
  bool has_mask(std::size_t i) const { return backward_[i].mask || (i == 1 && weight_mask_); }
  /// `term`, the result of `backward(i)`, zeroed where the operand lay outside the calibrated range.
  Value masked(std::size_t i, Value term) const;
  /// The parameter's gradient so far, if `term`, the result of `backward(1)`, can add itself to that. Otherwise null.
  Array sum_for(const LocalProduct& term) const;

 private:
  using SharedEncoded = std::shared_ptr<const Encoded>;

  /// An operand as the forward GEMM takes it, and as it is saved for the other operand's gradient.
  struct Uses {
    SharedEncoded forward, residual;
  };

  /// What an operand's gradient needs.
  struct Backward {
    Form form;
    SharedEncoded residual;  ///< The other operand, as saved.
    std::optional<RangeMask> mask;
  };

  static Part part(std::size_t i) { return i == 0 ? Part::activations : Part::weights; }
  const Quantizer& quantizer(std::size_t i) const { return i == 0 ? recipe_.activations : recipe_.weights; }
  const Layout& place(std::size_t i) const { return i == 0 ? product_.a : product_.b; }
  /// The operand's dimensions that the result has too.
  const Names& outer(std::size_t i) const { return i == 0 ? product_.rows : product_.columns; }
  /// Whether the other operand's forward scales lie along what operand `i`'s backward GEMM sums over. If so, they are
  /// folded into the gradient, and the saved codes are used without scales.
  bool absorbs(std::size_t i) const { return recipe_.reuses_codes(quantizer(1 - i)); }

  /// The encoding of `x` for a GEMM that keeps its dimensions `kept` and sums over `summed`.
  Encoding encoding_of(const Quantizer& wanted, const Value& x, const Names& kept, const Names& summed,
                       bool marks = false) const;
  SharedEncoded unquantized(std::size_t i, const Value& x) const;
  std::vector<SharedEncoded> quantized(std::size_t i, const Value& x, std::vector<Encoding> encodings) const;
  Uses uses_of(std::size_t i, const Value& x, bool with_residual) const;
  void observe(Part what, const Encoded& encoded) const;

  Product product_;
  Recipe recipe_;
  std::shared_ptr<ParameterState> owner_;
  std::shared_ptr<AmaxHistory> history_;
  std::array<Backward, 2> backward_;
  std::optional<Value> weight_mask_;  // In the parameter's stored layout, so that it need not be gathered.
};

}  // namespace tessera::detail
