#pragma once
// A data set in words, for messages.

#include <cstdint>
#include <string>

#include "tessera/data/token_data.hpp"

namespace tessera {

/// Such as "100 examples and 2 documents". Empty for undivided text or ids.
std::string describe_contents(const TokenData& data);
/// Such as "100 examples in 26 sequences of 256 tokens".
std::string describe_rows(const TokenData& data);
/// A batch of so many rows, such as "8 sequences (about 31 examples)".
std::string describe_batch(const TokenData& data, std::int64_t rows);

}  // namespace tessera
