#pragma once

#include <algorithm>
#include <cmath>

namespace tessera::detail {

/// YaRN's magnitude correction for a context stretched by `factor`. `weight` is one of the config's mscales.
inline double yarn_gain(double factor, double weight) { return 0.1 * weight * std::log(std::max(factor, 1.0)) + 1; }

/// What multiplies YaRN's cosines and sines, unless the config says otherwise.
inline double usual_yarn_amplitude(double factor, double mscale, double mscale_all_dim) {
  if (mscale == 0 || mscale_all_dim == 0) return yarn_gain(factor, 1);
  return yarn_gain(factor, mscale) / yarn_gain(factor, mscale_all_dim);
}

}  // namespace tessera::detail
