#pragma once
// Image and video placeholder tokens, by which text-only training detects multimodal input.

#include <cstdint>
#include <string_view>

namespace tessera {

/// The ids with which a multimodal model's input holds the place of an image or a video.
struct MediaMarks {
  std::int64_t start = -1;  ///< Comes before the first placeholder.
  std::int64_t image = -1;  ///< The placeholder of an image.
  std::int64_t video = -1;  ///< The placeholder of a video.

  /// Throws an `InputError` that begins with `origin` if `id`, at `position`, and the id before it open an image or a
  /// video. A placeholder without the start is an ordinary token, as it is to transformers.
  void require_text(std::int64_t previous, std::int64_t id, std::int64_t position, std::string_view origin) const;

  friend bool operator==(const MediaMarks&, const MediaMarks&) = default;
};

}  // namespace tessera
