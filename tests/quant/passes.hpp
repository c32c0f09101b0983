#pragma once
// A product and its two gradients, by each way that the library offers.

#include <cstdint>
#include <vector>

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/quant/grouped.hpp"
#include "tessera/quant/product.hpp"
#include "tessera/tensor.hpp"

namespace tessera::test {

using Floats = std::vector<float>;

/// One value for each of the three products.
struct Passes {
  Floats out, dlhs, drhs;
};

/// `lhs` [m, k] times `rhs` [k, n], or [groups, k, n] if there are sizes, with the gradient `grad` [m, n].
struct Problem {
  std::int64_t m, k, n;
  Floats lhs, rhs, grad;
  std::vector<std::int32_t> sizes{};
};

using Way = Passes (*)(Rank&, const Problem&, const Recipe&);

/// The operands are plain tensors, split along every dimension.
Passes with_tensor(Rank& rank, const Problem& problem, const Recipe& recipe);
/// The weight is a parameter under FSDP and ZeRO-1, stored the other way round.
Passes with_parameter(Rank& rank, const Problem& problem, const Recipe& recipe);
/// Through `gmm`.
Passes with_groups(Rank& rank, const Problem& problem, const Recipe& recipe);

/// Each element may differ by what float32 sums allow: 4e-6 of the product of the inputs' magnitudes.
void check_passes(const Passes& actual, const Passes& expected, const Problem& problem);

}  // namespace tessera::test
