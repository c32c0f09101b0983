#include "data/pair_corpus.hpp"

#include <algorithm>
#include <bit>

#include "data/ordered_work.hpp"
#include "data/pair_encoder.hpp"
#include "data/row_readers.hpp"
#include "data/shared_text.hpp"
#include "data/sources.hpp"
#include "runtime/hash.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera::detail {
namespace {

/// Tokenizes files of pairs, and keeps those that can be trained on.
class PairReader {
 public:
  PairReader(const DataOptions& options, ScratchIds& ids)
      : options_(options),
        encoder_(options.text),
        ids_(ids),
        longest_(options.length.value_or(options.longest_default)) {}

  std::vector<StoredPair> read(const std::vector<std::filesystem::path>& files) {
    const std::int64_t lost_before = counts.too_long.count + counts.without_reply.count;
    for (const std::filesystem::path& file : files) read_file(file);
    const std::int64_t lost = counts.too_long.count + counts.without_reply.count - lost_before;
    if (lost == 0 && pairs_.empty()) refuse(origin_of(files), "has no pair");
    if (!may_leave_out(lost, lost + std::ssize(pairs_), options_.text)) {
      throw InputError(fmt::format("{}. {} of {} pairs are too long or incomplete, and --max-left-out allows {:g}%",
                                   (counts.too_long.count > 0 ? counts.too_long : counts.without_reply).instance, lost,
                                   lost + std::ssize(pairs_), 100 * options_.text.max_left_out));
    }
    return std::exchange(pairs_, {});
  }

  DataCounts counts;
  bool is_text = false;

 private:
  using Lines = std::vector<std::pair<Json, std::string>>;

  void read_file(const std::filesystem::path& file) {
    ByteStream stream(file);
    const DataFormat format = format_of(stream, {.columns = encoder_.header(), .format = options_.text.format});
    if (format != DataFormat::json && format != DataFormat::table && format != DataFormat::parquet)
      refuse(stream.name(), R"(DPO needs JSON, CSV or Parquet rows with "prompt", "chosen" and "rejected")");
    constexpr std::size_t pairs_in_a_job = 32;
    OrderedWork work(available_threads());
    Lines waiting;
    const auto hand_over = [&] {
      work.add([this, format, lines = std::exchange(waiting, {})]() -> OrderedWork::Sequel {
        std::vector<std::pair<EncodedPair, std::string>> encoded;
        encoded.reserve(lines.size());
        for (const auto& [row, where] : lines)
          encoded.emplace_back(encoder_.encode(row, where, format == DataFormat::table), where);
        return [this, encoded = std::move(encoded)] {
          for (const auto& [pair, where] : encoded) add(pair, where);
        };
      });
    };
    const TakeRow take = [&](Json row, const std::string& where) {
      waiting.emplace_back(std::move(row), where);
      if (waiting.size() == pairs_in_a_job) hand_over();
    };
    work.run([&] {
      read_rows(stream, format, encoder_.header(), take, [](double) {});
      hand_over();
    });
  }

  void add(const EncodedPair& pair, const std::string& where) {
    if (!pair.lack.empty() && counts.without_reply.count++ == 0)
      counts.without_reply.instance = where + ": " + pair.lack;
    if (pair.sides[0].ids.empty()) return;
    const std::int64_t length = std::max(std::ssize(pair.sides[0].ids), std::ssize(pair.sides[1].ids)) - 1;
    if (length > longest_) {
      ++counts.too_long.count;
      if (length > longest_left_out_)
        counts.too_long.instance = fmt::format("{}: the longest needs --seq {}", where, length);
      longest_left_out_ = std::max(longest_left_out_, length);
      return;
    }
    StoredPair& stored = pairs_.emplace_back(StoredPair{ids_.size()});
    for (std::size_t side = 0; side < 2; ++side) {
      const auto& [ids, scored] = pair.sides[side];
      std::vector<std::uint8_t> marks(ids.size());
      for (std::size_t i = 0; i < ids.size(); ++i) {
        if (ids[i] >= options_.vocabulary)
          refuse(where, "id {} is outside the vocabulary of {}", ids[i], options_.vocabulary);
        if (options_.media && i > 0)
          options_.media->require_text(ids[i - 1], ids[i], static_cast<std::int64_t>(i), where);
        marks[i] = scored[i] ? 0 : not_scored;
        stored.hash = hash_step(hash_step(stored.hash, ids[i]), marks[i]);
      }
      ids_.append(ids, marks);
      stored.sizes[side] = static_cast<std::int32_t>(ids.size());
    }
    is_text |= pair.is_text;
  }

  const DataOptions& options_;
  PairEncoder encoder_;
  ScratchIds& ids_;
  std::int64_t longest_, longest_left_out_ = 0;
  std::vector<StoredPair> pairs_;
};

constexpr std::int64_t words_in_a_pair = sizeof(StoredPair) / sizeof(std::uint32_t);
using PairWords = std::array<std::uint32_t, words_in_a_pair>;

/// The values are the ids, the pairs of each source, and how many pairs each source has.
Findings tokenize_pairs(const std::vector<std::vector<std::filesystem::path>>& sources, const DataOptions& options) {
  ScratchIds ids;
  PairReader reader(options, ids);
  std::vector<std::uint32_t> table, sizes;
  for (const std::vector<std::filesystem::path>& files : sources) {
    const std::vector<StoredPair> pairs = reader.read(files);
    for (const StoredPair& pair : pairs) std::ranges::copy(std::bit_cast<PairWords>(pair), std::back_inserter(table));
    sizes.push_back(static_cast<std::uint32_t>(pairs.size()));
  }
  const DataCounts& counts = reader.counts;
  Findings found{
      ids.values(),
      {std::to_string(counts.too_long.count), counts.too_long.instance, std::to_string(counts.without_reply.count),
       counts.without_reply.instance, reader.is_text ? "text" : "ids"}};
  found.values.append(table);
  found.values.append(sizes);
  return found;
}

std::vector<std::vector<StoredPair>> pairs_at_end_of(const ScratchArray& values, std::size_t sources) {
  std::vector<std::uint32_t> sizes(sources);
  std::int64_t first = values.size() - std::ssize(sizes);
  values.read(first, sizes);
  std::vector<std::vector<StoredPair>> by_source(sources);
  while (sources-- > 0) {
    std::vector<std::uint32_t> table(sizes[sources] * words_in_a_pair);
    first -= std::ssize(table);
    values.read(first, table);
    for (auto words = table.begin(); words != table.end(); words += words_in_a_pair) {
      PairWords pair{};
      std::copy_n(words, words_in_a_pair, pair.begin());
      by_source[sources].push_back(std::bit_cast<StoredPair>(pair));
    }
  }
  return by_source;
}

}  // namespace

PairCorpus read_pair_corpus(const std::vector<std::vector<std::filesystem::path>>& sources, DataOptions options) {
  options.text = with_memory(options.text);
  std::vector<std::filesystem::path> files;
  std::string purpose = fmt::format("pairs up to {}, from", options.length.value_or(options.longest_default));
  for (const std::vector<std::filesystem::path>& source : sources) {
    files.insert(files.end(), source.begin(), source.end());
    purpose += fmt::format(" {}", source.size());
  }
  const auto [found, store] = find_once_in(files, options, purpose, [&] { return tokenize_pairs(sources, options); });
  const std::vector<std::string>& notes = found.notes;
  return {std::make_shared<ScratchIds>(found.values),
          store,
          pairs_at_end_of(found.values, sources.size()),
          {parse_number<std::int64_t>(notes.at(0)).value(), notes.at(1)},
          {parse_number<std::int64_t>(notes.at(2)).value(), notes.at(3)},
          notes.at(4) == "text"};
}

}  // namespace tessera::detail
