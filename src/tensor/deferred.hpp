#pragma once
// Values that are computed only when their elements are wanted. A norm can make a residual sum on its way, and
// quantization can make the others without storing them.

#include <array>
#include <memory>
#include <variant>

#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// An RMSNorm over the last dimension. Its statistics outlive its result, for the backward pass.
struct NormPass {
  Value x;
  Array scale;
  Array inverse_rms;  ///< Valid once `measured`.
  float epsilon = 0;
  bool measured = false;

  Dims shape() const { return {inverse_rms.size(), scale.size()}; }
  /// Writes the result to `out`, rotated if there is a `rope`. With a null `out` it only measures.
  void run(const Array& out, const std::optional<kernels::Rope>& rope = {});
  /// The rows of `x`, once they have been measured.
  Array measured_rows();
};

struct Deferred {
  struct Sum {
    Array a, b;
  };
  struct Normed {
    std::shared_ptr<NormPass> pass;
  };
  struct SwiGlu {
    Array gate, up;
  };
  /// One of SwiGLU's two gradients, which one kernel makes.
  struct SwiGluGradient {
    struct Both {
      Array gate, up, grad;            ///< Null once the results are made.
      std::array<Array, 2> results{};  ///< For the gate, and for `up`.
    };
    std::shared_ptr<Both> both;
    std::size_t which = 0;
  };
  struct Gathered {
    Array rows;
    RowMap map;  ///< It has an index, and no places.
  };

  std::variant<Array, Sum, Normed, SwiGlu, SwiGluGradient, Gathered> state;

  /// Computes them the first time, and lets the operands go.
  Array elements(const Form& form, DType dtype);
};

template <class Work>
Value defer(const Form& form, DType dtype, Work work) {
  return Value::deferred(form, dtype, std::make_shared<Deferred>(Deferred{std::move(work)}));
}

/// The operands of `x`, if it is work of that kind which has not been done. Otherwise null.
template <class Work>
const Work* pending(const Value& x) {
  return x.deferred_work() ? std::get_if<Work>(&x.deferred_work()->state) : nullptr;
}

/// An `Encode` without targets that reads `x` as matrices of `shape`. It leaves `x` deferred where it can, which needs
/// `in_gpu_kernel` for all but SwiGLU. Its views are valid while `x` is, and until `x.local()` is called.
kernels::Encode encode_reading(const Value& x, const Dims& shape, bool in_gpu_kernel);

/// What makes both values, if they are one SwiGLU's two gradients, in that order, and are still deferred.
const Deferred::SwiGluGradient::Both* swiglu_gradients(const Value& of_gate, const Value& of_up);

}  // namespace tessera::detail
