#include "tessera/models/hybrid.hpp"

namespace tessera {

template class HybridModel<float>;
template class HybridModel<bfloat16>;
template class HybridModel<float, AutoRules<>>;
template class HybridModel<bfloat16, AutoRules<>>;

}  // namespace tessera
