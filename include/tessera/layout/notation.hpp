#pragma once
// Layouts as text: `batch@(data,fsdp) length heads@tensor | unreduced(a,b) | reduced(c)`.

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tessera/layout/text.hpp"
#include "tessera/layout/verdict.hpp"

namespace tessera {
namespace detail {

/// Reads the notation left to right. After the first mistake it only reports that mistake.
class Scanner {
 public:
  constexpr explicit Scanner(std::string_view text) : text_(text) {}

  constexpr std::string_view mistake() const { return mistake_; }
  constexpr void fail(std::string_view reason) {
    if (mistake_.empty()) mistake_ = reason;
    at_ = text_.size();
  }

  constexpr bool done() { return peek() == '\0' && at_ == text_.size(); }
  constexpr char peek() {
    while (at_ < text_.size() && (text_[at_] == ' ' || text_[at_] == '\t' || text_[at_] == '\n')) ++at_;
    return at_ < text_.size() ? text_[at_] : '\0';
  }
  constexpr bool take(char wanted) {
    if (peek() != wanted) return false;
    ++at_;
    return true;
  }

  constexpr Name name() {
    peek();
    const std::size_t first = at_;
    while (at_ < text_.size() && is_letter(text_[at_], at_ > first)) ++at_;
    if (at_ > first && at_ - first <= Name::max_length) return text_.substr(first, at_ - first);
    fail(at_ == first ? "a name is missing. Write dimensions as name, name@axis or name@(major,minor), with spaces "
                        "between them."
                      : "a name has more than 24 characters. Shorten it.");
    return {};
  }

  /// `axis` or `(major,minor)`.
  constexpr Axes axes() {
    if (!take('(')) return {name()};
    Axes list;
    do {
      const Name axis = name();
      if (list.size() == Axes::capacity) fail(too_many);
      if (mistake_.empty()) list.push_back(axis);
    } while (take(','));
    if (!take(')')) fail("a list of axes is not closed. Write it as (major,minor).");
    return list;
  }

  static constexpr std::string_view too_many = "it is too large. Use at most 8 dimensions and 8 mesh axes.";

 private:
  static constexpr bool is_letter(char c, bool or_digit) {
    return c == '_' || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') || (or_digit && '0' <= c && c <= '9');
  }

  std::string_view text_;
  std::size_t at_ = 0;
  std::string_view mistake_;
};

using LayoutText = TextBuffer<512>;

constexpr void print_list(LayoutText& out, const Axes& axes) {
  for (std::size_t i = 0; i < axes.size(); ++i) out << (i == 0 ? '(' : ',') << axes[i].text().view();
  out << ')';
}

constexpr LayoutText print(const Layout& layout) {
  LayoutText out;
  for (std::size_t i = 0; i < layout.rank(); ++i) {
    if (i > 0) out << ' ';
    out << layout.names()[i].text().view();
    const Axes axes = layout.axes_at(i);
    if (axes.size() == 1) out << '@' << axes[0].text().view();
    if (axes.size() > 1) print_list(out << '@', axes);
  }
  if (!layout.unreduced().empty()) print_list(out << " | unreduced", layout.unreduced());
  if (!layout.reduced().empty()) print_list(out << " | reduced", layout.reduced());
  return out;
}

using Message = TextBuffer<1024>;

/// Such as "mul of [a@x] and [b@x]: mesh axis 'x' would be ...".
constexpr Message describe(std::string_view operation, std::initializer_list<std::string_view> operands,
                           const Verdict& verdict) {
  Message out;
  out << operation;
  std::string_view joint = " of [";
  for (const std::string_view operand : operands) {
    out << joint << operand << ']';
    joint = " and [";
  }
  out << ": ";
  const std::string_view reason = verdict.reason;
  for (std::size_t i = 0; i < reason.size(); ++i) {
    if (reason[i] != '{') {
      out << reason[i];
      continue;
    }
    out << (reason[i + 1] == 'a' ? verdict.axis : reason[i + 1] == 'd' ? verdict.dim : verdict.other).text().view();
    while (reason[i] != '}') ++i;
  }
  return out;
}

}  // namespace detail

/// The layout that `text` spells, or why it spells none.
constexpr Verdict try_parse_layout(std::string_view text) {
  constexpr std::string_view only_marks = "only marks can follow a bar. Write | unreduced(axes) or | reduced(axes).";
  detail::Scanner in(text);
  Layout layout;
  const auto fits = [&](const Axes& more) {
    if (layout.axes().size() + more.size() > Axes::capacity) in.fail(detail::Scanner::too_many);
    return in.mistake().empty();
  };
  while (!in.done() && in.peek() != '|') {
    const Name dim = in.name();
    const Axes axes = in.take('@') ? in.axes() : Axes{};
    if (layout.rank() == max_dimensions) in.fail(detail::Scanner::too_many);
    if (fits(axes)) layout = layout.with_dim(dim, axes);
  }
  while (in.take('|')) {
    const Name mark = in.name();
    const bool unreduced = mark == "unreduced";
    if ((!unreduced && mark != "reduced") || in.peek() != '(') in.fail(only_marks);
    if (!(unreduced ? layout.unreduced() : layout.reduced()).empty()) in.fail("a mark is given twice. Join its axes.");
    const Axes axes = in.axes();
    if (fits(axes)) layout = unreduced ? layout.with_unreduced(axes) : layout.with_reduced(axes);
  }
  if (!in.done()) in.fail(only_marks);
  if (!in.mistake().empty()) return detail::refuse(Fault::invalid_layout, in.mistake());
  Verdict verdict = detail::accept(layout);
  if (verdict.fault == Fault::axis_used_twice) {
    verdict.reason =
        "mesh axis '{axis}' is on both '{dim}' and '{other}', and an axis can do only one thing to a "
        "tensor. Keep one of the two.";
  }
  return verdict;
}

/// Like `try_parse_layout`, for a list of dimension names alone.
constexpr Verdict try_parse_names(std::string_view text) {
  const Verdict verdict = try_parse_layout(text);
  if (!verdict || verdict.layout.axes().empty()) return verdict;
  return detail::refuse(Fault::invalid_layout,
                        "only dimension names go here, not '{axis}'. To choose the result's layout, pass P<...>.",
                        verdict.layout.axes()[0]);
}

/// The one spelling of a layout that `try_parse_layout` reads back.
inline std::string to_string(const Layout& layout) { return std::string(detail::print(layout).view()); }

}  // namespace tessera
