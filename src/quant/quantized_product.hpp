#pragma once

#include <array>
#include <memory>
#include <optional>

#include "parameter/parameter_state.hpp"
#include "tessera/quant/amax_history.hpp"

namespace tessera::detail {

/// The factors of a product's three passes under a recipe, which may quantize nothing. Operand 0 is the activations and
/// operand 1 the weights.
class QuantizedProduct {
 public:
  /// `owner` is the parameter whose value operand 1 is, if any. It makes its codes only once per change.
  QuantizedProduct(Product product, const Recipe& recipe, ParameterState* owner);

  /// Quantizes the operands, and keeps what the gradients of those that are recorded will need.
  LocalProduct forward(const Value& a, const Value& b);

  /// The result's gradient as the product for each operand's takes it. An operand that wants none gets nothing.
  std::array<std::optional<Factor>, 2> encode_gradient(const Value& gradient) const;
  /// The product for operand `i`'s gradient, from its part of that.
  LocalProduct backward(std::size_t i, const Factor& gradient) const;
  /// Whether `masked` changes anything.
  bool has_mask(std::size_t i) const { return backward_[i].mask || (i == 1 && weight_mask_); }
  /// That product's result, without the gradients of elements outside the calibrated range.
  Value masked(std::size_t i, Value term) const;

 private:
  using SharedEncoded = std::shared_ptr<const Encoded>;

  /// An operand as the forward product takes it, and as the other operand's gradient does.
  struct Uses {
    SharedEncoded forward, residual;
  };

  /// What an operand's gradient needs.
  struct Backward {
    Form form;
    SharedEncoded residual;  ///< Of the other operand.
    std::optional<RangeMask> mask;
  };

  static Part part(std::size_t i) { return i == 0 ? Part::activations : Part::weights; }
  const Quantizer& quantizer(std::size_t i) const { return i == 0 ? recipe_.activations : recipe_.weights; }
  const Layout& place(std::size_t i) const { return i == 0 ? product_.a : product_.b; }
  /// The operand's dimensions that the result has too.
  const Names& outer(std::size_t i) const { return i == 0 ? product_.rows : product_.columns; }
  /// A forward scale lies along what the product for operand `i`'s gradient sums over. So the gradient absorbs it, and
  /// the codes enter bare.
  bool absorbs(std::size_t i) const { return recipe_.reuses_codes(quantizer(1 - i)); }

  /// For a product that keeps the dimensions `kept` of `x`, and sums over `summed`.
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
  std::optional<Value> weight_mask_;  // Where the parameter is stored, so that it need not be gathered.
};

}  // namespace tessera::detail
