#pragma once

#include "data/id_source.hpp"
#include "tessera/data/token_data.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail {

/// Thrown by `TextOptions::tokenizer` for a model that has none, and so takes ids but no text.
class NoTokenizer : public InputError {
 public:
  using InputError::InputError;
};

/// Opens a file from `write_tokens`. Throws if `options` have a tokenizer other than the one that made the file.
std::unique_ptr<IdSource> open_token_file(const InputFile& file, const TextOptions& options);

}  // namespace tessera::detail
