#include "tessera/models/deepseek.hpp"

namespace tessera {

template class DeepSeek<float>;
template class DeepSeek<bfloat16>;
template class DeepSeek<float, AutoRules<>>;
template class DeepSeek<bfloat16, AutoRules<>>;

}  // namespace tessera
