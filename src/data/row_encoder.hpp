#pragma once
// One row of a data set as token ids.

#include <exception>
#include <string>

#include "data/json_rows.hpp"
#include "tessera/data/token_data.hpp"
#include "text/tokenizer/parts.hpp"

namespace tessera::detail {

struct EncodedRow {
  std::string where;
  ScoredIds document{};
  bool is_example = false, is_switched_off = false;
  std::string lack{};  ///< Why it is left out, if it is.
  std::exception_ptr failure{};
};

/// Adds what the tokenizer puts after a text and, if it `needs_end`, the end id.
void finish_document(const TokenizerParts& parts, Ids& ids, bool needs_end);

class RowEncoder {
 public:
  /// `options` come from `with_memory`, and must outlive it.
  explicit RowEncoder(const TextOptions& options) : options_(options), tokenizer_(options.tokenizer()) {}

  /// Any thread may call it. `is_table` says that lists come as text.
  EncodedRow encode(Json row, const std::string& where, bool is_table) const;

 private:
  /// Returns why the row is left out, if it is.
  std::string encode_shaped(const Json& shaped, EncodedRow& encoded) const;
  ScoredIds plain_row(const JsonRow& row) const;

  const TextOptions& options_;
  Tokenizer tokenizer_;
};

}  // namespace tessera::detail
