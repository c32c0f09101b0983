#pragma once

#include "io/data/id_source.hpp"
#include "tessera/io/token_data.hpp"

namespace tessera::detail {

/// What `write_tokens` wrote. It is refused unless its tokenizer was that of `options`, if they have one.
std::unique_ptr<IdSource> open_token_file(const InputFile& file, const TextOptions& options);

}  // namespace tessera::detail
