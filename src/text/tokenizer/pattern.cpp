#include "text/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "runtime/refuse.hpp"
#include "text/unicode.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t max_pattern_bytes = 16 << 10;

std::string pcre_message(int code) {
  std::array<PCRE2_UCHAR, 200> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

std::string in_pcre_syntax(std::string_view source, const std::string& origin) {
  std::string out;
  bool in_class = false;
  for (std::size_t i = 0; i < source.size(); ++i) {
    const std::string_view rest = source.substr(i), two = rest.substr(0, 2);
    const auto unless = [&](bool differs, std::string_view what) {
      if (differs) refuse(origin, "the pattern {} has {}, which is not implemented", source, what);
    };
    if (two.size() == 2 && two[0] == '\\') {
      unless(std::string_view("wWbBhHvVQXGK").find(two[1]) != std::string_view::npos, two);
      // PCRE2's own \s has a character that Unicode no longer counts as white space.
      out += two == "\\s" ? "\\p{White_Space}" : two == "\\S" ? "\\P{White_Space}" : two;
      ++i;
      continue;
    }
    unless(in_class && (rest[0] == '[' || two == "&&"), "a class within a class");
    unless(
        !in_class && (two == "{," || (two == "}+" && i > 0 &&
                                      std::string_view("0123456789,").find(source[i - 1]) != std::string_view::npos)),
        two);
    unless(!in_class && (rest.starts_with("(?m") || rest.starts_with("(*")), rest.substr(0, 3));
    in_class = rest[0] == '[' || (in_class && rest[0] != ']');
    out += rest[0];
  }
  return out;
}

}  // namespace

struct Pattern::Compiled {
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code;
};

Pattern::Pattern(std::string_view source, bool is_literal, std::string origin) : origin_(std::move(origin)) {
  if (source.size() > max_pattern_bytes)
    refuse(origin_, "has a pattern of {} bytes, and the limit is {}", source.size(), max_pattern_bytes);
  const std::string text = is_literal ? std::string(source) : in_pcre_syntax(source, origin_);
  const std::uint32_t options =
      PCRE2_UTF | (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), options, &error, &offset, nullptr);
  if (code == nullptr) refuse(origin_, "the pattern {} cannot be read: {}", source, pcre_message(error));
  compiled_ = std::make_shared<Compiled>(Compiled{{code, pcre2_code_free}});
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Without JIT, the pattern is interpreted.
}

bool Pattern::can_match_nothing() const {
  std::uint32_t can = 0;
  pcre2_pattern_info(compiled_->code.get(), PCRE2_INFO_MATCHEMPTY, &can);
  return can != 0;
}

void Pattern::split(std::string_view text, const std::function<void(std::string_view, bool)>& take) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !limits) throw std::bad_alloc();
  // Enough to go over a long run a few times, but not for a pattern that backtracks without end.
  pcre2_set_match_limit(limits.get(),
                        static_cast<std::uint32_t>(std::min<std::size_t>(10'000'000 + 16 * text.size(), UINT32_MAX)));
  pcre2_set_heap_limit(limits.get(), 64 << 10);  // In KiB. Only a pattern that is interpreted uses the heap.
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());
  std::size_t done = 0;
  for (std::size_t from = 0; from < text.size();) {
    const int status = pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, match.get(), limits.get());
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) refuse(origin_, "a pattern gave up on a text: {}", pcre_message(status));
    if (range[0] > done) take(text.substr(done, range[0] - done), false);
    if (range[1] > range[0]) take(text.substr(range[0], range[1] - range[0]), true);
    from = done = range[1];
    if (range[1] == range[0] && from < text.size()) from += first_character(text.substr(from)).size;
  }
  if (done < text.size()) take(text.substr(done), false);
}

}  // namespace tessera::detail
