// RE2 has no lookaheads. So a pattern is cut at each, and RE2 tries the pieces wherever those before them can end.

#include "nn/path_pattern.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "runtime/refuse.hpp"

namespace tessera::detail {

struct PatternPiece {
  enum class Kind : std::uint8_t { consumes, must_follow, must_not_follow };

  Kind kind = Kind::consumes;
  std::string text{};
  std::unique_ptr<const RE2> expression{};

  bool matches(std::string_view path, std::size_t first, std::size_t end, RE2::Anchor anchor) const {
    return expression->Match({path.data(), path.size()}, first, end, anchor, nullptr, 0);
  }
};

/// One alternative of a pattern. Its first and last pieces consume.
using PatternBranch = std::vector<PatternPiece>;

namespace {

constexpr std::size_t max_pattern_bytes = 4096;
constexpr std::int64_t max_pattern_memory = 256 << 10;

/// Takes one character, escape or class from `rest`, and returns it as RE2 spells it.
std::string take_symbol(std::string_view& rest) {
  const auto take = [&rest](std::size_t count) {
    std::string taken(rest.substr(0, count));
    rest.remove_prefix(taken.size());
    return taken;
  };
  const auto take_character = [&] {
    if (rest.starts_with("\\u") && rest.size() >= 6) return "\\x{" + take(6).substr(2) + "}";
    return take(rest.starts_with('\\') ? 2 : 1);
  };
  if (!rest.starts_with('[')) return take_character();
  std::string members = take(rest.starts_with("[^") ? 2 : 1);
  if (rest.starts_with(']')) members = members == "[" ? "[^\\x00-\\xff" : "[\\x00-\\xff";  // RE2 would read on.
  while (!rest.empty() && !rest.starts_with(']')) {
    const std::size_t name_end = rest.starts_with("[:") ? rest.find(":]") : std::string_view::npos;
    members += name_end != std::string_view::npos ? take(name_end + 2) : take_character();
  }
  return members + take(1);
}

std::vector<PatternBranch> cut_at_lookaheads(const std::string& origin, const std::string& pattern) {
  using enum PatternPiece::Kind;
  const bool looks_ahead = pattern.find("(?=") != std::string::npos || pattern.find("(?!") != std::string::npos;
  std::vector<PatternBranch> branches(1);
  branches.back().emplace_back();
  int depth = 0;
  for (std::string_view rest = pattern; !rest.empty();) {
    PatternBranch& branch = branches.back();
    if (rest.starts_with("(?=") || rest.starts_with("(?!")) {
      if (depth++ > 0) {
        refuse(origin, "'{}' has a lookahead inside parentheses. Move it out: write (?!.*x).* for ((?!x).)*", pattern);
      }
      branch.push_back({rest[2] == '=' ? must_follow : must_not_follow});
      rest.remove_prefix(3);
      continue;
    }
    const std::string symbol = take_symbol(rest);
    depth += symbol == "(" ? 1 : symbol == ")" ? -1 : 0;
    if (depth == 0 && branch.back().kind != consumes) {
      branch.emplace_back();
    } else if (depth == 0 && symbol == "|" && looks_ahead) {
      branches.emplace_back().emplace_back();
    } else {
      branch.back().text += symbol;
    }
  }
  if (depth != 0) refuse(origin, "'{}' is not a regular expression: its parentheses do not pair", pattern);
  return branches;
}

/// Where in `path` a match can stand after `piece`, given where it can stand before.
std::vector<bool> places_after(const PatternPiece& piece, std::string_view path, const std::vector<bool>& before) {
  std::vector<bool> after(before.size());
  for (std::size_t first = 0; first <= path.size(); ++first) {
    if (!before[first]) continue;
    const bool follows = piece.matches(path, first, path.size(), RE2::ANCHOR_START);
    if (piece.kind != PatternPiece::Kind::consumes) {
      after[first] = follows == (piece.kind == PatternPiece::Kind::must_follow);
      continue;
    }
    for (std::size_t end = first; follows && end <= path.size(); ++end)
      after[end] = after[end] || piece.matches(path, first, end, RE2::ANCHOR_BOTH);
  }
  return after;
}

bool branch_matches(const PatternBranch& branch, std::string_view path, bool whole) {
  if (branch.size() == 1) return branch[0].matches(path, 0, path.size(), whole ? RE2::ANCHOR_BOTH : RE2::UNANCHORED);
  std::vector<bool> places(path.size() + 1, !whole);
  places[0] = true;
  for (const PatternPiece& piece : branch) places = places_after(piece, path, places);
  return whole ? places.back() : std::ranges::count(places, true) > 0;
}

}  // namespace

struct PathPattern::Compiled {
  std::vector<PatternBranch> branches;

  bool matches(std::string_view path, bool whole) const {
    return std::ranges::any_of(branches, [&](const auto& branch) { return branch_matches(branch, path, whole); });
  }
};

PathPattern::PathPattern(const std::string& origin, const std::string& pattern) {
  if (pattern.size() > max_pattern_bytes)
    refuse(origin, "the pattern has {} bytes, and the limit is {}", pattern.size(), max_pattern_bytes);
  std::vector<PatternBranch> branches = cut_at_lookaheads(origin, pattern);
  std::int64_t pieces = 0;
  for (const PatternBranch& branch : branches) pieces += std::ssize(branch);

  RE2::Options options(RE2::Latin1);  // A path is any bytes.
  options.set_log_errors(false);
  options.set_never_capture(true);
  options.set_max_mem(max_pattern_memory / std::max<std::int64_t>(pieces, 1));
  for (PatternBranch& branch : branches) {
    for (PatternPiece& piece : branch) {
      piece.expression = std::make_unique<const RE2>(piece.text, options);
      const RE2::ErrorCode error = piece.expression->error_code();
      if (error == RE2::ErrorPatternTooLarge || error == RE2::ErrorRepeatSize) {
        refuse(origin, "'{}' repeats too much, or has a wrong count. Counts may multiply to 1000, and + has no limit",
               pattern);
      }
      if (error != RE2::NoError)
        refuse(origin, "'{}' is not a regular expression: {}", pattern, piece.expression->error());
    }
  }
  compiled_ = std::make_shared<const Compiled>(Compiled{std::move(branches)});
}

bool PathPattern::matches(std::string_view path) const { return compiled_->matches(path, /*whole=*/true); }

bool PathPattern::occurs_in(std::string_view path) const { return compiled_->matches(path, /*whole=*/false); }

}  // namespace tessera::detail
