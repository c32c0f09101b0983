#pragma once

#include <filesystem>
#include <memory>

namespace tessera::detail {

struct TokenizerParts;

/// Whether a tokenizer's file is not JSON, and so should be a model of SentencePiece.
bool is_sentencepiece_file(const std::filesystem::path& file);

/// Reads a `tokenizer.model`, with the settings beside it. The SentencePiece library then tokenizes all that lies
/// between added tokens.
std::shared_ptr<const TokenizerParts> read_sentencepiece(const std::filesystem::path& file);

}  // namespace tessera::detail
