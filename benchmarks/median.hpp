#pragma once

#include <algorithm>
#include <vector>

namespace tessera::bench {

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace tessera::bench
