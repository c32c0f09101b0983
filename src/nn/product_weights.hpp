#pragma once

#include "tessera/parameter/parameter.hpp"

namespace tessera::detail {

inline bool is_table(const AnyParameter& parameter) { return parameter.options().kind == ParameterKind::table; }

/// Whether quantization rules and reports concern it. Tables count, so that a rule learns why it cannot have them.
inline bool is_product_weight(const AnyParameter& parameter) {
  return parameter.operation() != Operation::none || is_table(parameter);
}

}  // namespace tessera::detail
