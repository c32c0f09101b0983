// Qwen3 scales each attention head by one shared vector. If that vector is stored split over `tensor`, it cannot
// multiply activations whose heads are split over `tensor` too. To see what the compiler says:
//
//   g++ -std=c++20 -Iinclude -fsyntax-only -DBROKEN examples/qk_norm.cpp

#include <cstdio>
#include <tessera/tensor.hpp>

using namespace tessera;

using Queries = ShardedTensor<float, P<"batch@data length heads@tensor head_dim">>;
using Scale = ShardedTensor<float, P<"head_dim@tensor">>;

Queries scaled(const Queries& q, const Scale& scale) {
#ifdef BROKEN
  return q * scale;
#else
  return q * reshard<P<"head_dim">>(scale);  // An all-gather of 16 numbers.
#endif
}

int main() {
  static_assert(!Multipliable<Queries::spec, Scale::spec>);

  launch({{"data", 2}, {"tensor", 2}}, [](Rank& rank) {
    const Queries q = random_normal<float, Queries::spec>(rank, {2, 8, 4, 16}, /*seed=*/1);
    const Scale scale = random_normal<float, Scale::spec>(rank, {16}, /*seed=*/2);

    const Queries by_hand = scaled(q * rsqrt(mean<"head_dim">(q * q) + 1e-6F), scale);
    const Queries built_in = rms_norm<"head_dim">(q, scale, 1e-6F);  // Realigns the scale itself.

    const Queries difference = by_hand - built_in;
    const float largest = item(max<"batch length heads head_dim">(maximum(difference, -difference)));
    if (rank.is_first()) std::printf("the two forms %s\n", largest < 1e-5F ? "agree" : "differ");
  });
}
