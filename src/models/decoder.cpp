#include "tessera/models/decoder.hpp"

namespace tessera {

void detail::add_term(std::optional<LanguageModel::Scalar>& total, const LanguageModel::Scalar& term) {
  total = total ? *total + reshard(term, total->layout()) : term;
}

template class Decoder<float, DefaultRules>;
template class Decoder<bfloat16, DefaultRules>;
template class Decoder<float, AutoRules<>>;
template class Decoder<bfloat16, AutoRules<>>;

}  // namespace tessera
