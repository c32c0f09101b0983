#pragma once

#include <algorithm>
#include <cmath>

namespace tessera::detail {

/// YaRN's magnitude correction for a context stretched by `factor`. `weight` is one of the config's mscales.
inline double yarn_gain(double factor, double weight) { return 0.1 * weight * std::log(std::max(factor, 1.0)) + 1; }

}  // namespace tessera::detail
