#include "tessera/runtime/dims.hpp"

#include <algorithm>

namespace tessera {

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (const std::int64_t value : dims) text.append(text.size() > 1 ? ", " : "").append(std::to_string(value));
  return text + "]";
}

Box Box::whole(const Dims& extents) {
  Box box{extents, extents};
  std::ranges::fill(box.origin, 0);
  return box;
}

Box intersect(const Box& a, const Box& b) {
  Box common = a;
  for (std::size_t dim = 0; dim < a.origin.size(); ++dim) {
    const std::int64_t end = std::min(a.origin[dim] + a.extents[dim], b.origin[dim] + b.extents[dim]);
    common.origin[dim] = std::max(a.origin[dim], b.origin[dim]);
    common.extents[dim] = std::max<std::int64_t>(end - common.origin[dim], 0);
  }
  return common;
}

}  // namespace tessera
