// RE2 has no lookaheads. So a pattern is cut at each, and RE2 tries the pieces wherever those before them can end.

#include "nn/path_pattern.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "runtime/refuse.hpp"

namespace tessera::detail {

/// Text for RE2, a lookahead, or a group that holds a lookahead.
struct PatternPiece {
  enum class Kind : std::uint8_t { text, group, must_follow, must_not_follow };

  Kind kind = Kind::text;
  std::string text{};
  std::unique_ptr<const RE2> expression{};
  std::vector<std::vector<PatternPiece>> branches{};  ///< Each starts and ends with text.
  std::size_t least = 1, most = 1;                    ///< How often a group repeats.

  bool matches(std::string_view path, std::size_t first, std::size_t end, RE2::Anchor anchor) const {
    return expression->Match({path.data(), path.size()}, first, end, anchor, nullptr, 0);
  }
};

namespace {

constexpr std::size_t max_pattern_bytes = 4096;
constexpr std::int64_t max_pattern_memory = 256 << 10;
constexpr std::size_t max_nesting = 256;
constexpr std::size_t unbounded = std::numeric_limits<std::size_t>::max();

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

/// Takes a group's quantifier from `rest`, if there is one. A lazy one matches the same paths.
void take_quantifier(std::string_view& rest, PatternPiece& group) {
  static const RE2 quantifier(R"((?:([*+?])|\{(\d{1,9})(,?)(\d{0,9})\})\??)");
  re2::StringPiece text(rest.data(), rest.size());
  std::string sign, least, comma, most;
  if (!RE2::Consume(&text, quantifier, &sign, &least, &comma, &most)) return;
  rest.remove_prefix(rest.size() - text.size());
  if (sign.empty()) {
    group.least = std::stoul(least);
    group.most = comma.empty() ? group.least : most.empty() ? unbounded : std::stoul(most);
  } else {
    group.least = sign == "+" ? 1 : 0;
    group.most = sign == "?" ? 1 : unbounded;
  }
}

/// RE2 writes counts out before it looks at its limit, so their sum is limited first.
std::size_t count_at(std::string_view rest) {
  PatternPiece counted;
  take_quantifier(rest, counted);
  return counted.most != unbounded ? counted.most : counted.least;
}

/// Turns a group without a lookahead into text, which RE2 matches at once.
void flatten(PatternPiece& group) {
  if (std::ranges::any_of(group.branches, [](const auto& branch) { return branch.size() > 1; })) return;
  for (const auto& branch : group.branches) group.text += branch[0].text + "|";
  group.text.pop_back();
  group.kind = PatternPiece::Kind::text;
  group.branches.clear();
}

PatternPiece cut_at_lookaheads(const std::string& origin, const std::string& pattern) {
  using enum PatternPiece::Kind;
  std::vector<PatternPiece> open;
  const auto open_group = [&](PatternPiece::Kind kind) {
    if (open.size() > max_nesting) refuse(origin, "the pattern nests parentheses more than {} deep", max_nesting);
    open.emplace_back(PatternPiece{kind}).branches.emplace_back().emplace_back();
  };
  open_group(group);
  std::size_t repeats = 0;
  for (std::string_view rest = pattern; !rest.empty();) {
    repeats += rest.starts_with('{') ? count_at(rest) : 0;
    if (repeats > max_pattern_bytes)
      refuse(origin, "'{}' repeats too much. Counts may add up to {}, and + has no limit", pattern, max_pattern_bytes);
    if (rest.starts_with("(?=") || rest.starts_with("(?!") || rest.starts_with("(?:")) {
      open_group(rest[2] == '=' ? must_follow : rest[2] == '!' ? must_not_follow : group);
      rest.remove_prefix(3);
    } else if (const std::string symbol = take_symbol(rest); symbol == "(") {
      open_group(group);
    } else if (symbol == "|") {
      open.back().branches.emplace_back().emplace_back();
    } else if (symbol != ")") {
      open.back().branches.back().back().text += symbol;
    } else if (open.size() == 1) {
      refuse(origin, "'{}' is not a regular expression: its parentheses do not pair", pattern);
    } else {
      PatternPiece closed = std::move(open.back());
      open.pop_back();
      std::vector<PatternPiece>& branch = open.back().branches.back();
      if (closed.kind == group) flatten(closed);
      if (closed.kind == text) {
        branch.back().text += "(" + closed.text + ")";
        continue;
      }
      if (closed.kind == group) take_quantifier(rest, closed);
      if (closed.least > closed.most) refuse(origin, "'{}' is not a regular expression: a count is wrong", pattern);
      branch.push_back(std::move(closed));
      branch.emplace_back();
    }
  }
  if (open.size() != 1) refuse(origin, "'{}' is not a regular expression: its parentheses do not pair", pattern);
  flatten(open[0]);
  return std::move(open[0]);
}

void collect_texts(PatternPiece& piece, std::vector<PatternPiece*>& texts) {
  if (piece.kind == PatternPiece::Kind::text) texts.push_back(&piece);
  for (auto& branch : piece.branches) {
    for (PatternPiece& part : branch) collect_texts(part, texts);
  }
}

/// Matches pieces in one path. Each is tried at most once from each place, so the time is polynomial.
class PieceMatcher {
 public:
  /// Whether a match can stand before each byte of the path, and after the last.
  using Places = std::vector<bool>;

  explicit PieceMatcher(std::string_view path) : path_(path) {}

  /// Where a match can stand after one of `piece`'s branches, given where it can stand before.
  Places after_branches(const PatternPiece& piece, const Places& before) {
    Places after(before.size());
    for (const auto& branch : piece.branches) {
      Places places = before;
      for (const PatternPiece& part : branch) places = after_piece(part, places);
      add(after, places);
    }
    return after;
  }

 private:
  static void add(Places& places, const Places& more) {
    for (std::size_t place = 0; place < places.size(); ++place) places[place] = places[place] || more[place];
  }

  Places after_piece(const PatternPiece& piece, const Places& before) {
    Places after(before.size());
    for (std::size_t first = 0; first < before.size(); ++first) {
      if (!before[first]) continue;
      Places& known = ends_[{&piece, first}];
      if (known.empty()) known = ends_from(piece, first);
      add(after, known);
    }
    return after;
  }

  Places ends_from(const PatternPiece& piece, std::size_t first) {
    Places places(path_.size() + 1);
    if (piece.kind == PatternPiece::Kind::text) {
      if (!piece.matches(path_, first, path_.size(), RE2::ANCHOR_START)) return places;
      const std::size_t last = piece.text.empty() ? first : path_.size();
      for (std::size_t end = first; end <= last; ++end)
        places[end] = piece.matches(path_, first, end, RE2::ANCHOR_BOTH);
      return places;
    }
    places[first] = true;
    if (piece.kind == PatternPiece::Kind::group) return after_repeats(piece, places);
    const bool follows = std::ranges::count(after_branches(piece, places), true) > 0;
    places[first] = follows == (piece.kind == PatternPiece::Kind::must_follow);
    return places;
  }

  Places after_repeats(const PatternPiece& group, Places places) {
    // With more repeats than bytes, some are empty, and more of those change nothing.
    for (std::size_t count = 0; count < std::min(group.least, places.size()); ++count)
      places = after_branches(group, places);
    Places reached = places;
    for (std::size_t count = group.least; count < group.most && std::ranges::count(places, true) > 0; ++count) {
      places = after_branches(group, places);
      for (std::size_t place = 0; place < places.size(); ++place) places[place] = places[place] && !reached[place];
      add(reached, places);
    }
    return reached;
  }

  std::string_view path_;
  std::map<std::pair<const PatternPiece*, std::size_t>, Places> ends_;
};

}  // namespace

struct PathPattern::Compiled {
  PatternPiece root;

  bool matches(std::string_view path, bool whole) const {
    if (root.expression) return root.matches(path, 0, path.size(), whole ? RE2::ANCHOR_BOTH : RE2::UNANCHORED);
    PieceMatcher::Places starts(path.size() + 1, !whole);
    starts[0] = true;
    const PieceMatcher::Places ends = PieceMatcher(path).after_branches(root, starts);
    return whole ? ends.back() : std::ranges::count(ends, true) > 0;
  }
};

PathPattern::PathPattern(const std::string& origin, const std::string& pattern) {
  if (pattern.size() > max_pattern_bytes)
    refuse(origin, "the pattern has {} bytes, and the limit is {}", pattern.size(), max_pattern_bytes);
  PatternPiece root = cut_at_lookaheads(origin, pattern);
  std::vector<PatternPiece*> texts;
  collect_texts(root, texts);

  RE2::Options options(RE2::Latin1);  // A path is any bytes.
  options.set_log_errors(false);
  options.set_never_capture(true);
  options.set_max_mem(max_pattern_memory / std::ssize(texts));
  for (PatternPiece* piece : texts) {
    piece->expression = std::make_unique<const RE2>(piece->text, options);
    const RE2::ErrorCode error = piece->expression->error_code();
    if (error == RE2::ErrorPatternTooLarge || error == RE2::ErrorRepeatSize) {
      refuse(origin, "'{}' repeats too much, or has a wrong count. Counts may multiply to 1000, and + has no limit",
             pattern);
    }
    if (error != RE2::NoError)
      refuse(origin, "'{}' is not a regular expression: {}", pattern, piece->expression->error());
  }
  compiled_ = std::make_shared<const Compiled>(Compiled{std::move(root)});
}

bool PathPattern::matches(std::string_view path) const { return compiled_->matches(path, /*whole=*/true); }

bool PathPattern::occurs_in(std::string_view path) const { return compiled_->matches(path, /*whole=*/false); }

}  // namespace tessera::detail
