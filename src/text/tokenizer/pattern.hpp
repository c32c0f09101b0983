#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace tessera::detail {

/// A regular expression of a `tokenizer.json`. Those are written for Oniguruma and run here by PCRE2, so what the two
/// read differently is rewritten or refused.
class Pattern {
 public:
  Pattern(std::string_view source, bool is_literal, std::string origin);

  bool can_match_nothing() const;

  /// Cuts valid UTF-8 into the matches and what lies between them, and passes on each piece that is not empty.
  void split(std::string_view text, const std::function<void(std::string_view, bool is_match)>& take) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
  std::string origin_;
};

}  // namespace tessera::detail
