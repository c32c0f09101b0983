#pragma once
// Strings that remember where each byte came from, so that a message can be followed through a template.

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tessera::detail::jinja {

/// A template is untrusted, since it comes with a model, so what it can build is bounded.
inline constexpr std::size_t max_value_bytes = 16 << 20, max_items = 100'000, max_keys = 4096;

/// An error in an expression. The renderer adds the location.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Throws if a value of this size is too large.
void check_bytes(std::size_t bytes);

/// Where a byte of text came from. An index that is not set is -1.
struct Origin {
  std::int32_t part = -1;     ///< The caller's number for a piece of its input. The template's own text has none.
  std::int32_t message = -1;  ///< The message that the part belongs to.
  std::int32_t turn = -1;     ///< The message that the template was at when it wrote the byte.
  bool generated = false;     ///< Whether it was written within `{% generation %}`.

  bool operator==(const Origin&) const = default;
};

class Text {
 public:
  /// The bytes from `start` up to `end`, which share an origin.
  struct Run {
    std::uint32_t start, end;
    Origin origin;
  };

  Text() = default;
  explicit Text(std::string_view bytes, const Origin& origin = {}) { append(bytes, origin); }

  std::string_view view() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  /// The runs in order. None is empty.
  const std::vector<Run>& runs() const { return runs_; }
  /// The index of the run that has this byte.
  std::size_t run_at(std::size_t offset) const;
  const Origin& origin_at(std::size_t offset) const { return runs_[run_at(offset)].origin; }
  /// The bytes that a copy takes.
  std::size_t memory() const { return bytes_.size() + runs_.size() * sizeof(Run); }

  /// Each `append` throws a `Fault` once the text is too long.
  void append(std::string_view bytes, const Origin& origin = {});
  /// Bytes that have no turn yet get `turn`.
  void append(const Text& other, std::int32_t turn = -1);
  void append(const Text& other, std::size_t start, std::size_t end);

  Text substr(std::size_t start, std::size_t end) const;

 private:
  std::string bytes_;
  std::vector<Run> runs_;
};

/// As `text.find(part, from)`, but never in quadratic time.
std::size_t find_text(std::string_view text, std::string_view part, std::size_t from = 0);
/// Where each character starts, and then the size.
std::vector<std::uint32_t> character_offsets(std::string_view text);
/// As Python's `str.isspace`.
bool is_python_space(std::int32_t code);
/// As Python's `lstrip()` and `rstrip()`.
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace tessera::detail::jinja
