#include "text/jinja/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "text/unicode.hpp"

namespace tessera::detail::jinja {

void check_bytes(std::size_t bytes) {
  if (bytes > max_value_bytes) throw Fault(fmt::format("a value outgrows {} bytes", max_value_bytes));
}

std::size_t Text::run_at(std::size_t offset) const {
  return std::ranges::partition_point(runs_, [&](const Run& run) { return run.end <= offset; }) - runs_.begin();
}

void Text::append(std::string_view bytes, const Origin& origin) {
  if (bytes.empty()) return;
  check_bytes(memory() + bytes.size());
  if (runs_.empty() || runs_.back().origin != origin) runs_.push_back({static_cast<std::uint32_t>(size()), 0, origin});
  bytes_ += bytes;
  runs_.back().end = static_cast<std::uint32_t>(size());
}

void Text::append(const Text& other, std::int32_t turn) {
  for (Run run : other.runs_) {
    if (run.origin.turn < 0) run.origin.turn = turn;
    append(other.view().substr(run.start, run.end - run.start), run.origin);
  }
}

void Text::append(const Text& other, std::size_t start, std::size_t end) {
  for (std::size_t index = other.run_at(start); start < end; ++index) {
    const Run& run = other.runs_[index];
    append(other.view().substr(start, std::min<std::size_t>(run.end, end) - start), run.origin);
    start = run.end;
  }
}

Text Text::substr(std::size_t start, std::size_t end) const {
  Text part;
  part.append(*this, start, end);
  return part;
}

std::size_t find_text(std::string_view text, std::string_view part, std::size_t from) {
  if (part.empty()) return from;
  if (from >= text.size()) return std::string_view::npos;
  const void* found = ::memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

std::vector<std::uint32_t> character_offsets(std::string_view text) {
  std::vector<std::uint32_t> offsets{0};
  offsets.reserve(text.size() + 1);
  while (offsets.back() < text.size())
    offsets.push_back(static_cast<std::uint32_t>(offsets.back() + first_character(text.substr(offsets.back())).size));
  return offsets;
}

bool is_python_space(std::int32_t code) { return is_white_space(code) || (code >= 0x1C && code <= 0x1F); }

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_python_space(first_character(text).code)) text.remove_prefix(first_character(text).size);
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_python_space(last_character(text).code)) text.remove_suffix(last_character(text).size);
  return text;
}

}  // namespace tessera::detail::jinja
