#pragma once

#include <initializer_list>

#include "cpu/context.hpp"
#include "cpu/tile_math.hpp"

namespace tessera::detail::cpu {

/// The small products inside one kernel. If all that kernel's operands are bfloat16 and the processor's bfloat16 units
/// are the faster ones, it rounds the factors to bfloat16, as a GPU does. Sums are float32 either way.
class TileMultiplier {
 public:
  TileMultiplier(const Context& context, std::initializer_list<const View*> operands);

  void operator()(const TileProduct& product) const;

 private:
  const TileMath& math_;
  const Bfloat16Units* units_;  // Null for float32.
};

}  // namespace tessera::detail::cpu
