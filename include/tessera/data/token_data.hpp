#pragma once
// Data sets and the data loader for pretraining and SFT: tokenization, packing, shuffling, mixing and validation
// splits.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/runtime/token_batch.hpp"
#include "tessera/text/chat.hpp"
#include "tessera/text/media_marks.hpp"

namespace tessera {

/// Which columns of a table, or keys of JSON rows, hold an example. An empty member means the usual column name. Letter
/// case and spaces around a name do not matter.
struct Columns {
  std::string text{};        ///< A document, all of which counts in the loss.
  std::string messages{};    ///< A chat, with `role` and `content` or with ShareGPT's `from` and `value`.
  std::string prompt{};      ///< A user's message.
  std::string input{};       ///< What follows the prompt after a blank line, as in Alpaca.
  std::string completion{};  ///< The reply to the prompt.
  std::string system{};      ///< A system message.
  std::string tools{};       ///< The tools that a chat may call.
  std::string chosen{};      ///< In `PreferenceData`, the better answer to the prompt.
  std::string rejected{};    ///< And the worse one.

  /// From a list such as `prompt=question,completion=answer`. A bare `text` stands for `text=text`.
  static Columns parse(std::string_view list);
  /// Throws `InputError` if the columns mix kinds of example: a text, a chat, or a prompt with its completion.
  void check() const;
  /// Whether all names are the same.
  bool operator==(const Columns&) const = default;
};

/// The format of a text file.
enum class TextFormat : std::uint8_t {
  text,  ///< One document.
  json,  ///< JSON Lines, or an array of rows.
  csv,   ///< A table with a header, separated by commas, tabs, semicolons or bars.
};

/// How files of text and of rows become ids.
struct TextOptions {
  /// Loads the tokenizer: at most once, and only if a file needs it. If unset, the ids are the bytes.
  std::function<Tokenizer()> tokenizer{};
  /// Loads the chat template, as lazily as `tokenizer`. Without one, a prompt and its completion are simply joined.
  std::function<std::optional<ChatFormat>()> chat_format{};
  /// How chats are rendered. Its `special_tokens` applies to plain text too.
  ChatOptions chat{};
  /// Progress callback: how many of the files' bytes have been tokenized.
  std::function<void(std::int64_t done, std::int64_t total)> on_progress{};
  /// For rows whose columns do not have the usual names.
  Columns columns{};
  /// The files' format. By default, each file's name and first lines decide.
  std::optional<TextFormat> format{};
  /// Examples without a reply, or longer than a row, are left out. A source that loses more than this share is refused.
  double max_left_out = 0.25;
};

/// How ids become rows, the fixed-length sequences of a batch.
struct DataOptions {
  /// The vocabulary size. Every id must lie below it.
  std::int64_t vocabulary = 0;
  /// The sequence length of a row. Data that is stored in rows must agree.
  std::optional<std::int64_t> length{};
  /// The sequence length if `length` is unset, unless the data is shorter or is stored in rows.
  std::int64_t default_length = 256;
  /// If set, batches carry segment ids. A segment ends at each such end-of-document id, whose own target is ignored.
  std::optional<std::int32_t> document_end{};
  /// The random seed of `TokenData::synthetic`.
  std::uint64_t seed = 0;
  /// If set, stored ids that contain an image or video placeholder are refused.
  std::optional<MediaMarks> media{};
  /// If `length` is unset, it grows up to this limit so that the longest SFT example fits.
  std::int64_t longest_default = 4096;
  /// Sequence packing: whether several documents may share a row.
  bool pack = true;
  /// How the files that hold text are tokenized.
  TextOptions text{};
  /// A folder that all processes of a job see. If it is set, one of them tokenizes, packs and splits the data for all,
  /// into hidden files there that only the user can read. These go with the last `TokenData`, if not before.
  std::filesystem::path shared_folder{};
  /// How many processes open this data alike. Several share that work even without `shared_folder`: in the data's own
  /// folder, or else in the user's cache.
  int processes = 1;
};

/// Files that form one source of a data mixture.
struct DataSource {
  /// The files, in reading order. Any may be a folder, a pipe, or `-` for standard input.
  std::vector<std::filesystem::path> files;
  /// The source's share of the training rows. Set it for all sources, or for none: then each row comes once an epoch.
  std::optional<double> weight{};
  /// What `parse` found in a folder and did not take for data, such as its README.
  std::vector<std::filesystem::path> passed_over{};

  /// Parses a file, a folder, a glob or `-`, with an optional `:WEIGHT`. A path that exists is taken literally.
  static DataSource parse(const std::string& text);
  /// Whether any of it comes from standard input or a pipe, and so can be read only once.
  bool has_stream() const;
};

/// Examples that are not trained on, for one cause.
struct LeftOut {
  std::int64_t count = 0;  ///< The number of such examples.
  std::string instance{};  ///< The place of one of them and what is wrong with it, for a message.
};

/// The numbers of examples and documents in a data set, before packing.
struct DataCounts {
  std::int64_t examples = 0;  ///< The chats, and the prompts with completions, that are in its rows.
  std::int64_t texts = 0;     ///< The other documents; 0 for only undivided text or ids.
  LeftOut too_long{};         ///< Examples that do not fit a row.
  LeftOut without_reply{};    ///< Examples with no token that counts in the loss.
};

struct DataSplit;

/// A data set, as rows of equal length. It is cheap to copy, and any number of threads may read at once.
///
/// A flat sequence is cut into windows of `length + 1` ids that overlap by one, and the last is padded with ignored
/// targets, so every id but the first is a target exactly once. Documents are told apart by segments, and the first id
/// of each is no target. Supervised examples are packed whole, or left out if they are too long. The ids stay on the
/// disk, and a batch from a file that has changed since it was opened is an `InputError`.
class TokenData {
 public:
  /// Reads UTF-8 text, JSON, CSV or TSV, also compressed with gzip or zstd; Parquet; a `.npy` file of ids (flat or
  /// `[rows, length + 1]`); what `write_tokens` wrote; or a folder of those. Text is tokenized into a temporary file.
  /// Every id is checked, which for a large file of ids is remembered in its header or in a hidden file beside it.
  static TokenData open(const std::filesystem::path& path, const DataOptions& options);
  /// `open` for a mixture of several sources.
  static TokenData open_all(const std::vector<DataSource>& sources, const DataOptions& options);
  /// 1024 rows of uniformly random ids, which depend on the options alone.
  static TokenData synthetic(const DataOptions& options);
  /// A flat sequence that is already in memory. Checks every id.
  static TokenData from_ids(std::vector<std::int32_t> ids, const DataOptions& options);

  /// Whether any of the ids come from text.
  bool is_text() const;
  /// The number of rows, which is at least 1.
  std::int64_t rows() const;
  /// The sequence length of each row.
  std::int64_t length() const;
  /// How many examples the data set has, and how many were left out.
  const DataCounts& counts() const;
  /// A hash of the ids and of how they become rows, but not of how or where they are stored.
  std::uint64_t fingerprint() const;

  /// Holds out a share of each source, between 0 and 1: whole documents or stored rows, or else the end of a text.
  /// The choice depends only on the data and the share.
  DataSplit split(double share) const;

  /// Up to `count` rows in order from `first_row`: fewer at the end. The sources' weights are ignored.
  TokenBatch batch(std::int64_t first_row, std::int64_t count) const;
  /// `count` rows from `first_row` of an endless stream of epochs. With a seed each epoch has an order of its own,
  /// which depends on nothing but the seed, the epoch and `rows()`. Sources with weights take turns, each in its own
  /// epochs.
  TokenBatch training_batch(std::int64_t first_row, std::int64_t count,
                            std::optional<std::uint64_t> shuffle_seed) const;

 private:
  struct State;
  explicit TokenData(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

/// Two parts of a data set that have no token in common, in rows of the same length.
struct DataSplit {
  TokenData training;    ///< Keeps the sources' weights, and the counts of what was left out.
  TokenData validation;  ///< The share that is held out.
};

/// The totals of a tokenized corpus.
struct TokenCounts {
  std::int64_t tokens = 0;     ///< All ids, in the loss or not.
  std::int64_t documents = 0;  ///< Texts and SFT examples.
  std::int64_t scored = 0;     ///< Ids in the loss: all of a text, and the replies of an SFT example.
  LeftOut without_reply{};     ///< Examples with no token that counts in the loss.
};

/// Tokenizes files of text and of rows as `TokenData` would, and hands over the ids a part at a time.
TokenCounts tokenize_files(const std::vector<std::filesystem::path>& files, const TextOptions& options,
                           const std::function<void(std::span<const std::int32_t>)>& take);

/// Tokenizes files into `out`, for `TokenData`. A `.npy` file has only the ids, and cannot hold SFT examples. Any other
/// name gives a safetensors file that also has the documents' boundaries and the loss mask.
TokenCounts write_tokens(const std::vector<std::filesystem::path>& files, const TextOptions& options,
                         const std::filesystem::path& out);

}  // namespace tessera
