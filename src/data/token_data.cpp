#include "tessera/data/token_data.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "data/corpus.hpp"
#include "data/data_format.hpp"
#include "data/mixture.hpp"
#include "data/rows.hpp"
#include "data/selection.hpp"
#include "data/shared_text.hpp"
#include "data/sources.hpp"
#include "data/token_file.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace {

using detail::hash_step;
using detail::IdSource;
using detail::origin_of;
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
detail::CorpusCounts tokenize_into(detail::ScratchIds& all, const std::vector<std::filesystem::path>& files,
                                   const DataOptions& options) {
  return detail::tokenize_corpus(files, options.text, [&](std::span<const std::int32_t> ids, auto marks) {
    const auto outside = std::ranges::find_if(ids, [&](std::int32_t id) { return id >= options.vocabulary; });
    if (outside != ids.end()) {
      const char* kind = options.text.tokenizer().is_bytes() ? "byte-level" : "the tokenizer's";
      throw detail::RefusedId(
          fmt::format("{} id {} is outside the vocabulary of {}", kind, *outside, options.vocabulary),
          outside - ids.begin());
    }
    all.append(ids, marks);
  });
}

void add_left_out(LeftOut& sum, const LeftOut& more) {
  if (sum.count == 0) sum.instance = more.instance;
  sum.count += more.count;
}

}  // namespace

struct TokenData::State {
  explicit State(DataOptions given) : options(std::move(given)) {}

  void add(detail::SurveyedIds source, const std::string& origin) {
    parts.push_back(std::make_unique<detail::Rows>(std::move(source), origin, options));
  }

  void add_stored(const std::shared_ptr<const IdSource>& ids, const std::filesystem::path& file) {
    detail::SurveyedIds source{ids, detail::survey_file(*ids, options, file)};
    if (ids->size() >= detail::ids_worth_a_stored_survey)
      source.store = detail::FindingsStore::beside(file, ids->stamp(), options);
    add(std::move(source), file);
  }

  void add_texts(const std::vector<std::filesystem::path>& texts) {
    is_text = true;
    const std::string origin = origin_of(texts);
    detail::TokenizedText text = detail::tokenize_once(
        texts, options, origin, [&](detail::ScratchIds& ids) { return tokenize_into(ids, texts, options); });
    corpora[parts.size()] = text.counts;
    add(std::move(text.source), origin);
    add_left_out(counts.without_reply, text.counts.without_reply);
  }

  /// All the texts become one part, so that their documents can share rows.
  void add_files(const std::vector<std::filesystem::path>& files) {
    std::vector<std::filesystem::path> texts;
    for (const std::filesystem::path& path : files) {
      switch (detail::format_of(path, options.text)) {
        case detail::DataFormat::npy: add_stored(detail::open_npy_ids(detail::InputFile(path)), path); break;
        case detail::DataFormat::tokens:
          add_stored(detail::open_token_file(detail::InputFile(path), options.text), path);
          break;
        default: texts.push_back(path);
      }
    }
    if (!texts.empty()) add_texts(texts);
    first_parts.push_back(parts.size());
  }

  void choose_length() {
    std::optional<std::int64_t> chosen = options.length;
    for (const auto& part : parts) {
      if (!chosen) chosen = part->stored_length();
      length = std::max(length, part->natural_length(options));
    }
    length = chosen.value_or(length);
  }

  /// Drops SFT examples that are longer than a row: a piece of one would teach a reply without its prompt.
  void leave_out_long_examples(std::size_t index) {
    const detail::Rows* whole = parts[index].get();
    const detail::IdSurvey& survey = whole->survey();
    if (survey.longest_supervised <= length + 1) return;
    detail::SurveyedIds fitting = detail::without_long_examples(whole->source(), length + 1, options, whole->origin());
    const std::int64_t count = survey.examples - fitting.survey.examples;
    const detail::CorpusCounts& corpus = corpora[index];
    const std::string longest = fmt::format("{}: the longest needs --seq {}",
                                            corpus.longest_example.empty() ? whole->origin() : corpus.longest_example,
                                            survey.longest_supervised - 1);
    const std::int64_t without_reply = corpus.without_reply.count, total = survey.examples + without_reply;
    if (!detail::may_leave_out(count + without_reply, total, options.text)) {
      throw InputError(fmt::format(
          "{} of {} examples are longer than {} tokens{}, and --max-left-out allows {:g}% to be left out. {}", count,
          total, length, without_reply > 0 ? fmt::format(", {} more have no reply", without_reply) : "",
          100 * options.text.max_left_out, longest));
    }
    counts.too_long.count += count;
    if (survey.longest_supervised > longest_left_out) counts.too_long.instance = longest;
    longest_left_out = std::max(longest_left_out, survey.longest_supervised);
    parts[index] = std::make_unique<detail::Rows>(std::move(fitting), whole->origin(), options);
  }

  void cut_into_rows() {
    choose_length();
    for (std::size_t i = 0; i < parts.size(); ++i) {
      leave_out_long_examples(i);
      detail::Rows& part = *parts[i];
      part.cut(length);
      fingerprint = i == 0 ? part.fingerprint() : hash_step(fingerprint, part.fingerprint());
      first_rows.push_back(first_rows.back() + part.count());
      has_segments |= part.has_segments();
      counts.examples += part.survey().examples;
      counts.texts += part.survey().documents - part.survey().examples;
    }
    if (counts.examples == 0 && counts.texts == std::ssize(parts)) counts.texts = 0;
    options.text = {};  // Its functions may refer to what the caller no longer has.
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
      refuse(parts[0]->origin(), "cannot make a batch of {} rows of {} from row {}", count, length, first);
    }
    TokenBatch batch{count, length};
    batch.inputs.resize(count * length);
    batch.targets.resize(count * length, ignored_target);
    if (has_segments) batch.segments.resize(count * length);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t row = row_at(first + i);
      const auto part = std::ranges::upper_bound(first_rows, row) - first_rows.begin() - 1;
      parts[part]->copy(row - first_rows[part], batch, i);
    }
    return batch;
  }

  DataOptions options;
  std::vector<double> weights;
  std::vector<std::unique_ptr<detail::Rows>> parts;
  std::map<std::size_t, detail::CorpusCounts> corpora;  // By part, for those that were tokenized.
  DataCounts counts;
  std::vector<std::int64_t> first_rows{0};  // Each part's first row, and then the total.
  std::vector<std::size_t> first_parts{0};  // Each source's first part, and then the total.
  std::optional<detail::Mixture> mixture;
  std::int64_t length = 0, longest_left_out = 0;
  std::uint64_t fingerprint = 0;
  bool is_text = false, has_segments = false;
};

TokenData::TokenData(std::shared_ptr<const State> state) : state_(std::move(state)) {}

TokenData TokenData::open(const std::filesystem::path& path, const DataOptions& options) {
  return open_all({DataSource{{path}}}, options);
}

TokenData TokenData::open_all(const std::vector<DataSource>& sources, const DataOptions& options) {
  const std::vector<double> weights = detail::weights_of(sources);
  check_options(options, origin_of(sources[0].files));
  const auto state = std::make_shared<State>(options);
  state->options.text = detail::with_memory(options.text);
  state->weights = weights;
  const auto groups = detail::file_groups(sources);
  for (const std::vector<std::filesystem::path>& files : groups) {
    for (const std::filesystem::path& path : files)
      detail::format_of(path, options.text);  // Throws before any long work.
  }
  for (const std::vector<std::filesystem::path>& files : groups) state->add_files(files);
  state->cut_into_rows();
  return TokenData(state);
}

TokenData TokenData::synthetic(const DataOptions& options) {
  const std::string origin = "synthetic data";
  check_options(options, origin);
  auto ids = std::make_unique<RandomIds>(options);
  const detail::IdSurvey survey{.hash = ids->hash()};
  const auto state = std::make_shared<State>(options);
  state->add({std::move(ids), survey}, origin);
  state->cut_into_rows();
  return TokenData(state);
}

TokenData TokenData::from_ids(std::vector<std::int32_t> ids, const DataOptions& options) {
  const std::string origin = "token data";
  check_options(options, origin);
  const auto state = std::make_shared<State>(options);
  const auto source = std::make_shared<MemoryIds>(std::move(ids));
  state->add({source, detail::survey_ids(*source, options, origin)}, origin);
  state->cut_into_rows();
  return TokenData(state);
}

bool TokenData::is_text() const { return state_->is_text; }
std::int64_t TokenData::rows() const { return state_->first_rows.back(); }
std::int64_t TokenData::length() const { return state_->length; }
std::uint64_t TokenData::fingerprint() const { return state_->fingerprint; }
const DataCounts& TokenData::counts() const { return state_->counts; }

DataSplit TokenData::split(double share) const {
  const std::string& origin = state_->parts[0]->origin();
  if (!(share > 0) || share >= 1) refuse(origin, "the share to hold out must lie between 0 and 1, not {}", share);
  DataOptions options = state_->options;
  options.length = length();
  const auto training = std::make_shared<State>(options), validation = std::make_shared<State>(options);
  for (const auto& part : state_->parts) {
    const std::optional<detail::SplitIds> ids = detail::hold_out(part->source(), share, options, part->origin());
    training->add(ids ? ids->kept : part->source(), part->origin());
    if (ids) validation->add(ids->held_out, "the held-out share of " + part->origin());
  }
  if (validation->parts.empty()) refuse(origin, "is too small to hold out a share of it");
  training->weights = state_->weights;
  training->first_parts = state_->first_parts;
  training->counts = {.too_long = counts().too_long, .without_reply = counts().without_reply};
  for (State* state : {training.get(), validation.get()}) {
    state->is_text = is_text();
    state->cut_into_rows();
  }
  return {TokenData(training), TokenData(validation)};
}

TokenBatch TokenData::batch(std::int64_t first_row, std::int64_t count) const {
  const std::int64_t remaining = rows() - std::clamp<std::int64_t>(first_row, 0, rows());
  return state_->gather(first_row, std::min(count, remaining), [](std::int64_t row) { return row; });
}

TokenBatch TokenData::training_batch(std::int64_t first_row, std::int64_t count,
                                     std::optional<std::uint64_t> shuffle_seed) const {
  return state_->gather(first_row, count, [&](std::int64_t place) {
    const auto first_of = [&](std::size_t source) { return state_->first_rows[state_->first_parts[source]]; };
    return detail::row_in_stream(place, rows(), state_->mixture, first_of, shuffle_seed);
  });
}

}  // namespace tessera
