#include "tessera/models/decoder.hpp"

namespace tessera {

template class DecoderBase<float, DefaultRules>;
template class DecoderBase<bfloat16, DefaultRules>;
template class DecoderBase<float, AutoRules<>>;
template class DecoderBase<bfloat16, AutoRules<>>;

template class Decoder<float, DefaultRules>;
template class Decoder<bfloat16, DefaultRules>;
template class Decoder<float, AutoRules<>>;
template class Decoder<bfloat16, AutoRules<>>;

}  // namespace tessera
