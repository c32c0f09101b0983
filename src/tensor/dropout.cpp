#include "tessera/tensor/dropout.hpp"

#include <algorithm>

#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"
#include "tensor/tape.hpp"

namespace tessera {

RandomStream::RandomStream(std::uint64_t seed, std::int64_t step, std::int64_t microbatch)
    // The seed is hashed first, or neighbouring steps of related seeds could coincide.
    : state_(detail::hash_step(detail::hash_step(detail::hash_text(seed, "random stream"), step), microbatch)) {}

RandomKey RandomStream::key(std::string_view place, std::int64_t layer) const {
  return RandomKey(detail::hash_text(detail::hash_step(state_, layer), place));
}

detail::Value detail::dropout(const Value& x, float rate, std::uint64_t seed) {
  const bool is_probability = rate >= 0 && rate <= 1;
  if (!is_probability) refuse("dropout", "the rate is the chance to drop an element, from 0 to 1, not {}", rate);
  if (rate == 0) return x;
  if (std::ranges::any_of(x.shape(), &Extent::ragged)) {
    refuse("dropout",
           "[{}] has a ragged dimension, whose rows lie differently on each mesh. Drop out before dispatch or after "
           "combine.",
           to_string(x.layout()));
  }
  const Array out = x.form().empty(x.dtype());
  x.device().run(kernels::Dropout{x.local().view(), out.view(), x.form().box().origin, sizes(x.shape()), seed, rate});
  return record({x.form(), out}, {&x}, [rate, seed](const Value& gradient, const Inputs& inputs) {
    inputs.give(0, dropout(gradient, rate, seed));
  });
}

}  // namespace tessera
