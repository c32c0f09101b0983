#include "tessera/io/token_data.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <utility>

#include "io/data/corpus.hpp"
#include "io/data/mixture.hpp"
#include "io/data/rows.hpp"
#include "io/data/token_file.hpp"
#include "io/shuffle.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace {

using detail::hash_step;
using detail::IdSource;
using detail::refuse;

constexpr std::int64_t max_batch_ids = std::int64_t{1} << 32;

class MemoryIds final : public IdSource {
 public:
  explicit MemoryIds(std::vector<std::int32_t> ids) : ids_(std::move(ids)) {}

  std::int64_t size() const override { return std::ssize(ids_); }
  void read(std::int64_t first, std::span<std::int64_t> out) const override {
    std::copy_n(ids_.begin() + first, out.size(), out.begin());
  }

 private:
  std::vector<std::int32_t> ids_;
};

class RandomIds final : public IdSource {
 public:
  explicit RandomIds(const DataOptions& options)
      : key_(hash_step(0, options.seed)),
        vocabulary_(options.vocabulary),
        row_size_(options.length.value_or(options.default_length) + 1) {}

  std::int64_t size() const override { return rows * row_size_; }
  std::optional<std::int64_t> row_size() const override { return row_size_; }
  void read(std::int64_t first, std::span<std::int64_t> out) const override {
    for (std::int64_t& id : out) id = static_cast<std::int64_t>(hash_step(key_, first++) % vocabulary_);
  }

  // Stands in for a hash of the ids, which would take long for long rows.
  std::uint64_t hash() const { return hash_step(key_, vocabulary_); }

 private:
  static constexpr std::int64_t rows = 1024;

  std::uint64_t key_, vocabulary_;
  std::int64_t row_size_;
};

void check_options(const DataOptions& options, const std::string& origin) {
  const auto check = [&](std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
    if (value < least || value > most) refuse(origin, "the {} must be from {} to {}, not {}", name, least, most, value);
  };
  check("vocabulary size", options.vocabulary, 1, std::numeric_limits<std::int32_t>::max());
  check("sequence length", options.length.value_or(options.default_length), 1, detail::max_row_positions);
  check("id that ends a document", options.document_end.value_or(0), 0, options.vocabulary - 1);
}

/// Checks the ids as they come, where the file and the line are known.
std::unique_ptr<IdSource> tokenized(const std::vector<std::filesystem::path>& files, const DataOptions& options) {
  auto all = std::make_unique<detail::ScratchIds>();
  detail::tokenize_corpus(files, options.text, [&](std::span<const std::int32_t> ids, auto marks) {
    const auto outside = std::ranges::find_if(ids, [&](std::int32_t id) { return id >= options.vocabulary; });
    if (outside != ids.end()) {
      const char* kind = options.text.tokenizer().is_bytes() ? "byte-level" : "the tokenizer's";
      throw detail::RefusedId(
          fmt::format("{} id {} is outside the vocabulary of {}", kind, *outside, options.vocabulary),
          outside - ids.begin());
    }
    all->append(ids, marks);
  });
  return all;
}

std::string origin_of(const std::vector<std::filesystem::path>& files) {
  return files.size() == 1 ? files[0].string() : fmt::format("{} and {} more", files[0].string(), files.size() - 1);
}

std::vector<double> weights_of(const std::vector<DataSource>& sources) {
  if (sources.empty()) throw InputError("there is no data");
  std::vector<double> weights;
  for (const DataSource& source : sources) {
    if (source.files.empty()) throw InputError("a source of data has no files");
    if (source.weight.has_value() != sources[0].weight.has_value()) {
      refuse(origin_of((source.weight ? sources[0] : source).files),
             "has no weight, though another source has; give each one, as in FILE:1");
    }
    if (!source.weight) continue;
    if (!(*source.weight > 0) || std::isinf(*source.weight))
      refuse(origin_of(source.files), "its weight must be a positive number, not {}", *source.weight);
    weights.push_back(*source.weight);
  }
  return weights;
}

}  // namespace

struct TokenData::State {
  void add(std::unique_ptr<IdSource> ids, const std::string& origin, const DataOptions& options) {
    const detail::IdSurvey survey = detail::survey_ids(*ids, options, origin);
    parts.emplace_back(std::move(ids), origin, survey, options);
  }

  /// All the texts become one part, so that their documents can share rows.
  void add_files(const std::vector<std::filesystem::path>& files, const DataOptions& options) {
    std::vector<std::filesystem::path> texts;
    for (const std::filesystem::path& path : files) {
      const detail::InputFile file(path);
      switch (detail::format_of(file)) {
        case detail::DataFormat::npy: add(detail::open_npy_ids(file), path, options); break;
        case detail::DataFormat::tokens: add(detail::open_token_file(file, options.text), path, options); break;
        default: texts.push_back(path);
      }
    }
    is_text |= !texts.empty();
    if (!texts.empty()) add(tokenized(texts, options), origin_of(texts), options);
    first_parts.push_back(parts.size());
  }

  void cut_into_rows(const DataOptions& options, const std::vector<double>& weights = {}) {
    std::optional<std::int64_t> chosen = options.length;
    for (const detail::Rows& part : parts) {
      if (!chosen) chosen = part.stored_length();
      length = std::max(length, part.natural_length(options));
    }
    length = chosen.value_or(length);
    for (detail::Rows& part : parts) {
      part.cut(length);
      fingerprint = first_rows.size() == 1 ? part.fingerprint() : hash_step(fingerprint, part.fingerprint());
      first_rows.push_back(first_rows.back() + part.count());
      has_segments |= part.has_segments();
    }
    if (weights.size() < 2) return;
    mixture.emplace(weights);
    for (std::int64_t place = 0; place < 1 << 16; ++place)
      fingerprint = hash_step(fingerprint, first_parts[mixture->at(place).source]);
  }

  // The rows that `row_at` names for `count` places from `first`.
  template <class RowAt>
  TokenBatch gather(std::int64_t first, std::int64_t count, RowAt row_at) const {
    if (first < 0 || count < 0 || count > max_batch_ids / length ||
        count > std::numeric_limits<std::int64_t>::max() - first) {
      refuse(parts[0].origin(), "cannot make a batch of {} rows of {} from row {}", count, length, first);
    }
    TokenBatch batch{count, length};
    batch.inputs.resize(count * length);
    batch.targets.resize(count * length, ignored_target);
    if (has_segments) batch.segments.resize(count * length);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t row = row_at(first + i);
      const auto part = std::ranges::upper_bound(first_rows, row) - first_rows.begin() - 1;
      parts[part].copy(row - first_rows[part], batch, i);
    }
    return batch;
  }

  std::deque<detail::Rows> parts;
  std::vector<std::int64_t> first_rows{0};  // Of each part, and then the number of all.
  std::vector<std::size_t> first_parts{0};  // Likewise of each source.
  std::optional<detail::Mixture> mixture;
  std::int64_t length = 0;
  std::uint64_t fingerprint = 0;
  bool is_text = false, has_segments = false;
};

TokenData::TokenData(std::shared_ptr<const State> state) : state_(std::move(state)) {}

TokenData TokenData::open(const std::filesystem::path& path, const DataOptions& options) {
  return open_all({DataSource{{path}}}, options);
}

TokenData TokenData::open_all(const std::vector<DataSource>& sources, const DataOptions& options) {
  const std::vector<double> weights = weights_of(sources);
  check_options(options, origin_of(sources[0].files));
  DataOptions shared = options;
  shared.text = detail::with_memory(options.text);
  std::vector<std::filesystem::path> all;
  for (const DataSource& source : sources) all.insert(all.end(), source.files.begin(), source.files.end());
  for (const std::filesystem::path& path : all) detail::format_of(detail::InputFile(path));  // Before any long work.

  const auto state = std::make_shared<State>();
  if (weights.empty()) state->add_files(all, shared);
  for (std::size_t i = 0; i < weights.size(); ++i) state->add_files(sources[i].files, shared);
  state->cut_into_rows(options, weights);
  return TokenData(state);
}

TokenData TokenData::synthetic(const DataOptions& options) {
  const std::string origin = "synthetic data";
  check_options(options, origin);
  auto ids = std::make_unique<RandomIds>(options);
  const detail::IdSurvey survey{.hash = ids->hash()};
  const auto state = std::make_shared<State>();
  state->parts.emplace_back(std::move(ids), origin, survey, options);
  state->cut_into_rows(options);
  return TokenData(state);
}

TokenData TokenData::from_ids(std::vector<std::int32_t> ids, const DataOptions& options) {
  const std::string origin = "token data";
  check_options(options, origin);
  const auto state = std::make_shared<State>();
  state->add(std::make_unique<MemoryIds>(std::move(ids)), origin, options);
  state->cut_into_rows(options);
  return TokenData(state);
}

bool TokenData::is_text() const { return state_->is_text; }
std::int64_t TokenData::rows() const { return state_->first_rows.back(); }
std::int64_t TokenData::length() const { return state_->length; }
std::uint64_t TokenData::fingerprint() const { return state_->fingerprint; }

std::int64_t TokenData::cut_documents() const {
  std::int64_t count = 0;
  for (const detail::Rows& part : state_->parts) count += part.cut_documents();
  return count;
}

TokenBatch TokenData::batch(std::int64_t first_row, std::int64_t count) const {
  const std::int64_t remaining = rows() - std::clamp<std::int64_t>(first_row, 0, rows());
  return state_->gather(first_row, std::min(count, remaining), [](std::int64_t row) { return row; });
}

TokenBatch TokenData::training_batch(std::int64_t first_row, std::int64_t count,
                                     std::optional<std::uint64_t> shuffle_seed) const {
  const auto in_epochs = [&](std::int64_t place, std::int64_t size, std::size_t source) {
    if (!shuffle_seed) return place % size;
    return detail::shuffled(place % size, size, hash_step(hash_step(source, *shuffle_seed), place / size));
  };
  return state_->gather(first_row, count, [&](std::int64_t place) {
    if (!state_->mixture) return in_epochs(place, rows(), 0);
    const auto [source, earlier] = state_->mixture->at(place);
    const std::int64_t first = state_->first_rows[state_->first_parts[source]];
    return first + in_epochs(earlier, state_->first_rows[state_->first_parts[source + 1]] - first, source);
  });
}

}  // namespace tessera
