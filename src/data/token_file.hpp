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

/// What `write_tokens` wrote. It is refused unless its tokenizer was that of `options`, if they have one.
std::unique_ptr<IdSource> open_token_file(const InputFile& file, const TextOptions& options);

}  // namespace tessera::detail
