#include "comm/padding.hpp"

#include <numeric>

namespace tessera::detail {
namespace {

/// Calls `copy(tight, padded)` for each stretch that has no padding within it. Most parts are full, so there are few.
template <class Copy>
void for_each_stretch(const Array& tight, const Array& padded, const std::vector<std::int64_t>& counts,
                      const Copy& copy) {
  const std::int64_t width = padded.size() / std::ssize(counts);
  std::int64_t done = 0, length = 0, first_part = 0;
  for (std::int64_t part = 0; part < std::ssize(counts); ++part) {
    length += counts[part];
    if (counts[part] == width && part + 1 < std::ssize(counts)) continue;
    if (length > 0) copy(tight.flat_part(done, length).view(), padded.flat_part(first_part * width, length).view());
    done += length;
    length = 0;
    first_part = part + 1;
  }
}

}  // namespace

Array with_padded_parts(Device& device, const Array& array, const std::vector<std::int64_t>& counts,
                        std::int64_t width) {
  Array padded = device.full(array.dtype(), {width * std::ssize(counts)}, 0);
  for_each_stretch(array, padded, counts,
                   [&](const View& from, const View& to) { device.run(kernels::Copy{from, to}); });
  return padded;
}

Array without_padding(Device& device, const Array& padded, const std::vector<std::int64_t>& counts) {
  Array tight = device.empty(padded.dtype(), {std::accumulate(counts.begin(), counts.end(), std::int64_t{0})});
  for_each_stretch(tight, padded, counts,
                   [&](const View& to, const View& from) { device.run(kernels::Copy{from, to}); });
  return tight;
}

}  // namespace tessera::detail
