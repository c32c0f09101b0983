#pragma once
// The token embedding and the LM head.

#include <cstdint>

#include "tessera/layout/logical_rules.hpp"
#include "tessera/nn/module.hpp"
#include "tessera/tensor/vocabulary.hpp"

namespace tessera {

/// One vector per token: an embedding, or an output head. A copy is tied to the original. Any vocabulary fits any mesh.
template <class Rules>
class TokenTable {
 public:
  /// `deviation` is the init std.
  TokenTable(Rank& rank, std::int64_t vocabulary, std::int64_t width, float deviation = 0.02F)
      : weight_(rank, {uneven(vocabulary), width}, {.kind = ParameterKind::table, .deviation = deviation}) {}

  /// The table as an operand of `lookup`, `cross_entropy` or `einsum`.
  auto weight() const { return weight_.template as<Shared<Rules, "vocab embed">>(); }

  /// Names the table `weight`.
  void visit(ParameterVisitor& visitor) const { visitor("weight", weight_); }

 private:
  Parameter<Stored<Rules, "vocab embed">> weight_;
};

}  // namespace tessera
