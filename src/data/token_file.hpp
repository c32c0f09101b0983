#pragma once

#include <map>

#include "data/scratch_ids.hpp"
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

/// Writes such a file, with further `metadata`.
void write_token_file(const std::filesystem::path& out, const ScratchIds& ids, const TextOptions& options,
                      std::map<std::string, std::string> metadata = {});

}  // namespace tessera::detail
