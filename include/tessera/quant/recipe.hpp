#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tessera/runtime/dtype.hpp"

namespace tessera {

/// How the three products of a linear layer are quantized: forward, input gradient and weight gradient.
class Recipe {
 public:
  /// Nothing is quantized.
  constexpr Recipe() = default;

  /// Activations and weights in e4m3 and gradients in e5m2, each with one scale per row or column from its largest
  /// magnitude. The backward products use the forward codes again, so only those are saved.
  static constexpr Recipe fp8_full() { return {"fp8_full", DType::e4m3, DType::e5m2}; }

  /// The recipe with this name. Throws `InputError` if there is none.
  static Recipe named(std::string_view name);
  /// Every name that `named` knows.
  static std::vector<std::string> names();

  constexpr std::string_view name() const { return name_; }
  constexpr bool quantizes() const { return operands_ != DType::float32; }
  /// The type of the codes of activations and weights.
  constexpr DType operand_type() const { return operands_; }
  /// The type of the codes of gradients.
  constexpr DType gradient_type() const { return gradients_; }

  friend constexpr bool operator==(const Recipe&, const Recipe&) = default;

 private:
  constexpr Recipe(std::string_view name, DType operands, DType gradients)
      : name_(name), operands_(operands), gradients_(gradients) {}

  std::string_view name_ = "none";
  DType operands_ = DType::float32;
  DType gradients_ = DType::float32;
};

}  // namespace tessera
