#pragma once
// Text that a chat template has already written, or that spells out its own BOS or EOS.

#include "text/tokenizer/parts.hpp"

namespace tessera::detail {

/// Whether `text` starts or ends with a special token's spelling. Prose that only mentions one has it in the middle.
bool is_preformatted(const TokenizerParts& parts, std::string_view text);

/// Takes the tokenizer's `prefix` (BOS) off `ids` if the text itself repeats it.
void drop_repeated_prefix(const TokenizerParts& parts, Ids& ids);

/// The `prefix`, once, and the ids of one row or prompt.
Ids encode_with_prefix(const TokenizerParts& parts, std::string_view text, bool special_tokens);

}  // namespace tessera::detail
