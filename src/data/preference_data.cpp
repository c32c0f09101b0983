#include "tessera/data/preference_data.hpp"

#include <algorithm>
#include <cmath>

#include "data/corpus.hpp"
#include "data/mixture.hpp"
#include "data/ordered_work.hpp"
#include "data/pair_encoder.hpp"
#include "data/row_readers.hpp"
#include "data/scratch_ids.hpp"
#include "data/shuffle.hpp"
#include "data/sources.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera {
namespace detail {

/// Where a pair's two sequences lie, one after the other.
struct StoredPair {
  std::int64_t first = 0;
  std::array<std::int32_t, 2> sizes{};
  std::uint64_t hash = 0;
};

namespace {

/// Tokenizes files of pairs, and keeps those that can be trained on.
class PairReader {
 public:
  PairReader(const DataOptions& options, ScratchIds& ids)
      : options_(options),
        encoder_(with_memory(options.text)),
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

}  // namespace
}  // namespace detail

struct PreferenceData::State {
  void add_source(const std::vector<detail::StoredPair>& more) {
    for (const detail::StoredPair& pair : more) {
      length = std::max<std::int64_t>(length, std::ranges::max(pair.sizes) - 1);
      fingerprint = detail::hash_step(fingerprint, pair.hash);
      pairs.push_back(pair);
    }
    first_pairs.push_back(std::ssize(pairs));
    counts.examples = std::ssize(pairs);
  }

  void mix(const std::optional<detail::Mixture>& turns) {
    mixture = turns;
    for (std::int64_t place = 0; turns && place < 1 << 16; ++place)
      fingerprint = detail::hash_step(fingerprint, first_pairs[turns->at(place).source]);
  }

  TokenBatch gather(std::int64_t first, std::int64_t count,
                    const std::function<std::int64_t(std::int64_t)>& pair_at) const {
    if (first < 0 || count < 0 || count > (std::int64_t{1} << 31) / length || count > INT64_MAX - first)
      detail::refuse(origin, "cannot make a batch of {} pairs from pair {}", count, first);
    TokenBatch batch{.rows = 2 * count, .length = 1, .rows_per_example = 2};
    for (std::int64_t i = 0; i < count; ++i)
      batch.length = std::max<std::int64_t>(batch.length, std::ranges::max(pairs[pair_at(first + i)].sizes) - 1);
    batch.inputs.resize(batch.rows * batch.length);
    batch.targets.resize(batch.inputs.size(), ignored_target);
    for (std::int64_t row = 0; row < batch.rows; ++row) {
      const detail::StoredPair& pair = pairs[pair_at(first + row / 2)];
      std::vector<std::int64_t> own(pair.sizes[row % 2]);
      std::vector<std::uint8_t> marks(own.size());
      ids->read(pair.first + row % 2 * pair.sizes[0], own);
      ids->read_marks(pair.first + row % 2 * pair.sizes[0], marks);
      for (std::int64_t i = 0, at = row * batch.length; i + 1 < std::ssize(own); ++i, ++at) {
        batch.inputs[at] = static_cast<std::int32_t>(own[i]);
        if (marks[i + 1] == 0) batch.targets[at] = static_cast<std::int32_t>(own[i + 1]);
      }
    }
    return batch;
  }

  std::string origin;
  std::shared_ptr<const detail::ScratchIds> ids;
  DataCounts counts{};
  bool is_text = false;
  std::vector<detail::StoredPair> pairs{};
  std::vector<std::int64_t> first_pairs{0};  // Each source's first pair, and then the total.
  std::optional<detail::Mixture> mixture{};
  std::int64_t length = 0;
  std::uint64_t fingerprint = 0;
};

PreferenceData PreferenceData::open_all(const std::vector<DataSource>& sources, const DataOptions& options) {
  const std::vector<double> weights = detail::weights_of(sources);
  const auto ids = std::make_shared<detail::ScratchIds>();
  const auto state = std::make_shared<State>(State{detail::origin_of(sources[0].files), ids});
  detail::PairReader reader(options, *ids);
  for (const std::vector<std::filesystem::path>& files : detail::file_groups(sources))
    state->add_source(reader.read(files));
  state->counts.too_long = reader.counts.too_long;
  state->counts.without_reply = reader.counts.without_reply;
  state->is_text = reader.is_text;
  if (weights.size() > 1) state->mix(detail::Mixture(weights));
  return PreferenceData(state);
}

std::int64_t PreferenceData::pairs() const { return std::ssize(state_->pairs); }
std::int64_t PreferenceData::length() const { return state_->length; }
bool PreferenceData::is_text() const { return state_->is_text; }
const DataCounts& PreferenceData::counts() const { return state_->counts; }
std::uint64_t PreferenceData::fingerprint() const { return state_->fingerprint; }

std::pair<PreferenceData, PreferenceData> PreferenceData::split(double share) const {
  const State& whole = *state_;
  if (!(share > 0) || share >= 1)
    detail::refuse(whole.origin, "the share to hold out must lie between 0 and 1, not {}", share);
  const auto training = std::make_shared<State>(State{whole.origin, whole.ids, whole.counts, whole.is_text});
  const auto validation = std::make_shared<State>(State{whole.origin, whole.ids, {}, whole.is_text});
  for (std::size_t source = 0; source + 1 < whole.first_pairs.size(); ++source) {
    const std::int64_t first = whole.first_pairs[source], size = whole.first_pairs[source + 1] - first;
    const std::int64_t held =
        std::min(std::max<std::int64_t>(std::llround(share * static_cast<double>(size)), 1), size - 1);
    std::vector<detail::StoredPair> kept, held_out;
    for (std::int64_t i = 0; i < size; ++i)
      (detail::shuffled(i, size, source) < held ? held_out : kept).push_back(whole.pairs[first + i]);
    training->add_source(kept);
    validation->add_source(held_out);
  }
  if (validation->pairs.empty()) detail::refuse(whole.origin, "is too small to hold out a share of it");
  training->mix(whole.mixture);
  return {PreferenceData(training), PreferenceData(validation)};
}

TokenBatch PreferenceData::batch(std::int64_t first_pair, std::int64_t count) const {
  const std::int64_t remaining = pairs() - std::clamp<std::int64_t>(first_pair, 0, pairs());
  return state_->gather(first_pair, std::min(count, remaining), std::identity());
}

TokenBatch PreferenceData::training_batch(std::int64_t first_pair, std::int64_t count,
                                          std::optional<std::uint64_t> shuffle_seed) const {
  return state_->gather(first_pair, count, [&](std::int64_t place) {
    const auto first_of = [&](std::size_t source) { return state_->first_pairs[source]; };
    return detail::row_in_stream(place, pairs(), state_->mixture, first_of, shuffle_seed);
  });
}

}  // namespace tessera
