#include "tessera/tensor/loss_terms.hpp"

#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera {

void detail::add_term(std::optional<ShardedTensor<float, Auto>>& total, const ShardedTensor<float, Auto>& term) {
  total = total ? *total + tessera::reshard(term, total->layout()) : term;
}

}  // namespace tessera
