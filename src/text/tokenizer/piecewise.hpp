#pragma once

#include <functional>
#include <string>

#include "text/tokenizer/parts.hpp"

namespace tessera::detail {

/// Tokenizes one long text in pieces, with the ids that it would have as a whole.
///
/// A piece is tokenized behind the end of the one before, whose ids are then dropped. So it gets nothing that a
/// tokenizer puts only at the start of a text, such as SentencePiece's space.
class PiecewiseEncoder {
 public:
  using Encode = std::function<void(std::string_view, Ids&)>;

  explicit PiecewiseEncoder(Encode encode) : encode_(std::move(encode)) {}
  /// `parts` must outlive the encoder.
  PiecewiseEncoder(const TokenizerParts& parts, bool special_tokens);

  /// A part of the text, which any thread may encode.
  struct Piece {
    std::string text;               ///< With the end of the piece before it in front.
    std::size_t context_bytes = 0;  ///< That end's size.
    std::size_t context_ids = 0;

    std::string_view own_text() const { return std::string_view(text).substr(context_bytes); }
  };

  /// The longest start of `text` whose ids later text cannot change. The next call gets the rest, with more text.
  Piece cut_start(std::string_view text);
  /// All that is left.
  Piece rest(std::string_view text) const { return {context_ + std::string(text), context_.size(), context_ids_}; }
  /// Appends a piece's ids.
  void encode(const Piece& piece, Ids& ids) const;
  /// Cuts and encodes a start, and returns its size in bytes.
  std::size_t encode_start(std::string_view text, Ids& ids) {
    const Piece piece = cut_start(text);
    encode(piece, ids);
    return piece.own_text().size();
  }
  void encode_rest(std::string_view text, Ids& ids) const { encode(rest(text), ids); }

 private:
  Encode encode_;
  bool cuts_anywhere_ = false;
  std::string context_;
  std::size_t context_ids_ = 0;
  std::size_t searched_ = 0;  ///< The leading bytes of the text in which no place to cut was found.
};

}  // namespace tessera::detail
