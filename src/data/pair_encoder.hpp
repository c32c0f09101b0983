#pragma once
// A row with a prompt and two answers as token ids.

#include <array>

#include "data/row_encoder.hpp"

namespace tessera::detail {

struct EncodedPair {
  std::array<ScoredIds, 2> sides{};  ///< The chosen and the rejected answer, each after the prompt. Empty for no row.
  bool is_text = false;
  std::string lack{};  ///< Why it is left out, if it is.
};

class PairEncoder {
 public:
  /// `options` come from `with_memory`.
  explicit PairEncoder(const TextOptions& options);
  PairEncoder(const PairEncoder&) = delete;
  PairEncoder& operator=(const PairEncoder&) = delete;

  /// Columns by which a table's header can be found.
  Columns header() const;
  /// Any thread may call it. Throws `InputError` for a row that is no pair.
  EncodedPair encode(const Json& row, const std::string& where, bool is_table) const;

 private:
  EncodedPair encode_text(const Json& row, const std::string& where, bool is_table) const;

  Columns columns_;
  TextOptions as_chat_, as_transcript_;  ///< The second has no template, for texts that hold their own.
};

}  // namespace tessera::detail
