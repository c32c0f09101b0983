#include "tessera/models/dense.hpp"

namespace tessera {

template class DenseModel<float>;
template class DenseModel<bfloat16>;
template class DenseModel<float, AutoRules<>>;
template class DenseModel<bfloat16, AutoRules<>>;

}  // namespace tessera
