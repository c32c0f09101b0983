#pragma once
// The options that name data, as the library takes them, and what the program says about the data.

#include "cli/options.hpp"
#include "cli/record.hpp"
#include "tessera/data/token_data.hpp"

namespace tessera::cli {

TextOptions with_file_choice(TextOptions options, const FileChoice& choice);

/// The first process notes what it passes over in folders. Several processes cannot share a pipe.
std::vector<DataSource> sources_named(const std::vector<std::string>& names, ProcessPlace place);

/// Moves a `--validation` that is a number, and no file's name, to `held_out`.
void take_held_out_share(TrainOptions& options);

/// Refuses a file that a folder or a glob puts in both `--data` and `--validation`. A resumed run cannot change its
/// data, and gets a note.
void require_validation_apart(const TrainOptions& options, bool is_resumed);

void note_left_out(const TokenData& data);
void note_left_out(const TokenCounts& counts);

/// Such as "100 examples". Empty for undivided text or ids.
std::string contents_of(const TokenData& data);
/// Such as "100 examples in 26 sequences of 256 tokens". A user's rows are those of the file, so the word is avoided.
std::string describe_rows(const TokenData& data);
/// Such as "8 sequences (about 31 examples)".
std::string describe_batch(const TokenData& data, std::int64_t rows);
/// Adds `examples` and `left_out`, if the data has examples.
void record_counts(const TokenData& data, Record& record);

}  // namespace tessera::cli
