#pragma once
// What happens to a text between its added tokens and its words: normalizers, and then pre-tokenizers.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "text/tokenizer/pattern.hpp"
#include "text/unicode.hpp"

namespace tessera::detail {

/// No UTF-8 has this byte. Within an added token's spelling it keeps that from being found, and it is then dropped.
inline constexpr char token_guard = '\xFF';

/// How SentencePiece spells a space.
inline constexpr std::string_view space_mark = "\xE2\x96\x81";

/// `from` is not empty.
std::string with_replaced(std::string_view text, std::string_view from, std::string_view to);

/// A normal form; or a replacement of `literal` or `pattern` by `content`; or else `content` before the text.
struct Normalizer {
  std::optional<NormalForm> form{};
  std::string literal{};
  std::optional<Pattern> pattern{};
  std::string content{};

  /// The text may have guards.
  std::string apply(std::string_view text) const;
};

/// Spells spaces as `space`, puts one before a piece that does not start with one, and splits at `pattern`.
struct SplitStage {
  enum class Prefix : std::uint8_t { never, first, always };
  enum class Matches : std::uint8_t { isolated, removed, merged_with_previous, merged_with_next };

  std::string space = " ";
  Prefix prefix = Prefix::never;  ///< `first` leaves out pieces that follow another, or an added token.
  std::optional<Pattern> pattern{};
  Matches matches = Matches::isolated;
  bool inverts = false;       ///< Whether the matches are what lies between the pattern's.
  bool keeps_spaces = false;  ///< For a model that spells them itself.

  using Take = std::function<void(std::string_view piece, bool is_first)>;
  void apply(std::string_view text, bool is_first, const Take& take) const;

 private:
  void split(std::string_view text, bool is_first, const Take& take) const;
};

}  // namespace tessera::detail
