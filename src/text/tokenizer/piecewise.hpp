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

  /// Appends the ids of the longest start of `text` that later text cannot change, and returns its size in bytes. The
  /// next call gets the rest, with more text.
  std::size_t encode_start(std::string_view text, Ids& ids);
  /// Appends the ids of all that is left.
  void encode_rest(std::string_view text, Ids& ids) const;

 private:
  Encode encode_;
  bool cuts_anywhere_ = false;
  std::string context_;
  std::size_t context_ids_ = 0;
  std::size_t searched_ = 0;  ///< The leading bytes of the text in which no place to cut was found.
};

}  // namespace tessera::detail
