#include "tessera/text/media_marks.hpp"

#include <fmt/format.h>

#include "tessera/runtime/error.hpp"

namespace tessera {

void MediaMarks::require_text(std::int64_t previous, std::int64_t id, std::int64_t position,
                              std::string_view origin) const {
  if (previous != start || (id != image && id != video)) return;
  throw InputError(fmt::format(
      "{}: the ids {} and {} at position {} open {}, but multimodal input is not implemented: tessera runs only the "
      "language model, on text",
      origin, previous, id, position - 1, id == image ? "an image" : "a video"));
}

}  // namespace tessera
