#include "tessera/models/qwen3_custom_moe.hpp"

namespace tessera {

template class Qwen3CustomMoe<float>;
template class Qwen3CustomMoe<bfloat16>;
template class Qwen3CustomMoe<float, AutoRules<>>;
template class Qwen3CustomMoe<bfloat16, AutoRules<>>;

}  // namespace tessera
