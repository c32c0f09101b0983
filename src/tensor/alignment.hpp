#pragma once
// Brings the operands of an element-wise operation to the layout of its result. Nothing here is recorded.

#include <string_view>

#include "tessera/tensor/operand.hpp"

namespace tessera::detail {

/// Two operands, split like the result that they are to give.
struct Aligned {
  Form result;
  Value a, b;
};

/// Follows the verdict, or where resharding cures its fault, auto mode's choice.
Aligned align(std::string_view operation, const Verdict& verdict, const Value& a, const Value& b);

/// Auto mode's choice for operands that do not fit: the wider one's axes, then what is left of the other's.
Layout settle(const Layout& a, const Layout& b);

/// `x`, split like a result in the layout `out`. It stays a pending sum only where the result is one.
Value aligned_with(const Layout& out, const Value& x);

/// A replicated scalar. Throws `InputError` if int32 cannot hold the number.
Value scalar(Rank& rank, DType dtype, double number);

/// The term's tensor, or its number as a scalar.
Value tensor_of(const Term& term, Rank& rank, DType dtype);

/// The same, with the rank and the element type of `other`. The two terms are not both numbers.
Value tensor_beside(const Term& term, const Term& other);

}  // namespace tessera::detail
