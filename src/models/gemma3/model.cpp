#include "tessera/models/gemma3.hpp"

namespace tessera {

template class Gemma3<float>;
template class Gemma3<bfloat16>;
template class Gemma3<float, AutoRules<>>;
template class Gemma3<bfloat16, AutoRules<>>;

}  // namespace tessera
