#include "tessera/models/decoder.hpp"

#include "models/missed_weights.hpp"
#include "runtime/refuse.hpp"

namespace tessera {

void detail::require_recipe_applied(const Recipe& recipe, const ParameterList& parameters) {
  const std::vector<NamedParameter> missed = weights_missed_by(recipe, parameters);
  if (missed.empty()) return;
  refuse("DecoderOptions::recipe",
         "{} was built without it, and would run unquantized. Call quantize(model, recipe), or pass the recipe on in "
         "LinearOptions or ParameterOptions.",
         missed.front().path);
}

template class DecoderBase<float, DefaultRules>;
template class DecoderBase<bfloat16, DefaultRules>;
template class DecoderBase<float, AutoRules<>>;
template class DecoderBase<bfloat16, AutoRules<>>;

template class Decoder<float, DefaultRules>;
template class Decoder<bfloat16, DefaultRules>;
template class Decoder<float, AutoRules<>>;
template class Decoder<bfloat16, AutoRules<>>;

}  // namespace tessera
