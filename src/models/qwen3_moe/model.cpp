#include "tessera/models/qwen3_moe.hpp"

namespace tessera {

template class Qwen3Moe<float>;
template class Qwen3Moe<bfloat16>;
template class Qwen3Moe<float, AutoRules<>>;
template class Qwen3Moe<bfloat16, AutoRules<>>;

}  // namespace tessera
