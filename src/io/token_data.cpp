#include "tessera/io/token_data.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "io/id_source.hpp"
#include "io/shuffle.hpp"
#include "io/signature.hpp"
#include "runtime/letter_case.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace {

using detail::hash_step;
using detail::IdSource;
using detail::refuse;

constexpr std::int64_t max_length = 1 << 24;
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
  check("sequence length", options.length.value_or(options.default_length), 1, max_length);
  check("id that ends a document", options.document_end.value_or(0), 0, options.vocabulary - 1);
}

// One pass does both, as it may read a whole corpus from the disk.
std::uint64_t check_and_hash(const IdSource& ids, const DataOptions& options, const std::string& origin) {
  const std::int64_t vocabulary = options.vocabulary;
  std::int64_t previous = -1;
  constexpr std::int64_t chunk_size = 1 << 14;
  std::vector<std::int64_t> chunk;
  std::uint64_t hash = 0;
  for (std::int64_t first = 0; first < ids.size(); first += chunk_size) {
    chunk.resize(std::min(chunk_size, ids.size() - first));
    ids.read(first, chunk);
    for (std::int64_t i = 0; i < std::ssize(chunk); ++i) {
      if (chunk[i] < 0 || chunk[i] >= vocabulary) {
        refuse(origin, "{} is outside the vocabulary of {}", ids.describe(chunk[i], first + i), vocabulary);
      }
      if (options.media) options.media->require_text(std::exchange(previous, chunk[i]), chunk[i], first + i, origin);
      // A sum of independent terms lets the processor overlap them.
      hash += hash_step(0, static_cast<std::uint64_t>(first + i) * 0x80000001U + static_cast<std::uint64_t>(chunk[i]));
    }
  }
  return hash;
}

void check_is_text(const std::filesystem::path& path, std::string_view bytes) {
  if (const auto format = detail::foreign_format(bytes)) refuse(path, "is not UTF-8 text or .npy ids but {}", *format);
  const std::string extension = detail::lower_case(path.extension().string());
  if (extension == ".npy") refuse(path, "does not start like a .npy file; write it with numpy.save");
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") {
    refuse(path, "JSON and JSON Lines are not read by this version; give plain text or .npy ids");
  }
}

}  // namespace

struct TokenData::State {
  State(std::unique_ptr<IdSource> source, std::string name, const DataOptions& options, std::uint64_t ids_hash)
      : ids(std::move(source)), origin(std::move(name)), document_end(options.document_end) {
    if (ids->size() < 2) {
      refuse(origin, "has {}, but an input and its target take two", ids->size() == 0 ? "no tokens" : "only one token");
    }
    if (const std::optional<std::int64_t> row_size = ids->row_size()) {
      length = *row_size - 1;
      stride = *row_size;
      rows = ids->size() / stride;
      if (length == 0) refuse(origin, "its rows hold one id each, so none has a target; save the array flat");
      if (options.length.value_or(length) != length) {
        refuse(origin, "its rows of {} ids have the sequence length {}, not {}; ask for {}, or save the array flat",
               stride, length, options.length.value_or(length), length);
      }
    } else {
      length = stride = options.length.value_or(std::min(options.default_length, ids->size() - 1));
      rows = (ids->size() - 2) / length + 1;
    }
    fingerprint = ids_hash;
    for (const std::int64_t value : {ids->size(), length, rows, std::int64_t{document_end.value_or(-1)}}) {
      fingerprint = hash_step(fingerprint, value);
    }
  }

  static std::shared_ptr<State> checked(std::unique_ptr<IdSource> ids, const std::string& origin,
                                        const DataOptions& options) {
    check_options(options, origin);
    const std::uint64_t hash = check_and_hash(*ids, options, origin);
    return std::make_shared<State>(std::move(ids), origin, options, hash);
  }

  // The rows that `row_at` names for `count` places from `first`.
  template <class RowAt>
  TokenBatch gather(std::int64_t first, std::int64_t count, RowAt row_at) const {
    if (first < 0 || count < 0 || count > max_batch_ids / length ||
        count > std::numeric_limits<std::int64_t>::max() - first) {
      refuse(origin, "cannot make a batch of {} rows of {} from row {}", count, length, first);
    }
    TokenBatch batch{count, length};
    batch.inputs.resize(count * length);
    batch.targets.resize(count * length, ignored_target);
    if (document_end) batch.segments.resize(count * length);
    for (std::int64_t i = 0; i < count; ++i) copy_row(row_at(first + i), batch, i * length);
    return batch;
  }

  void copy_row(std::int64_t row, TokenBatch& batch, std::int64_t at) const {
    std::vector<std::int64_t> window(std::min(length + 1, ids->size() - row * stride));
    ids->read(row * stride, window);
    std::int32_t segment = 0;
    for (std::int64_t i = 0; i < length; ++i) {
      if (document_end) batch.segments[at + i] = segment;
      if (i + 1 >= std::ssize(window)) continue;
      batch.inputs[at + i] = static_cast<std::int32_t>(window[i]);
      if (window[i] == document_end) {
        ++segment;
      } else {
        batch.targets[at + i] = static_cast<std::int32_t>(window[i + 1]);
      }
    }
  }

  std::unique_ptr<IdSource> ids;
  std::string origin;
  std::optional<std::int32_t> document_end;
  std::int64_t rows = 0, length = 0, stride = 0;
  std::uint64_t fingerprint = 0;
  bool is_text = false;
};

TokenData::TokenData(std::shared_ptr<const State> state) : state_(std::move(state)) {}

TokenData TokenData::open(const std::filesystem::path& path, const DataOptions& options) {
  const detail::SharedBytes file = detail::InputFile(path).map();
  if (file.bytes.empty()) refuse(path, "is empty");
  if (detail::is_npy(file.bytes)) return TokenData(State::checked(detail::open_npy_ids(file, path), path, options));
  check_is_text(path, file.bytes);
  const std::shared_ptr<State> state = State::checked(detail::open_text_ids(file, path), path, options);
  state->is_text = true;
  return TokenData(state);
}

TokenData TokenData::synthetic(const DataOptions& options) {
  const std::string origin = "synthetic data";
  check_options(options, origin);
  auto ids = std::make_unique<RandomIds>(options);
  const std::uint64_t hash = ids->hash();
  return TokenData(std::make_shared<State>(std::move(ids), origin, options, hash));
}

TokenData TokenData::from_ids(std::vector<std::int32_t> ids, const DataOptions& options) {
  return TokenData(State::checked(std::make_unique<MemoryIds>(std::move(ids)), "token data", options));
}

bool TokenData::is_text() const { return state_->is_text; }
std::int64_t TokenData::rows() const { return state_->rows; }
std::int64_t TokenData::length() const { return state_->length; }
std::uint64_t TokenData::fingerprint() const { return state_->fingerprint; }

TokenBatch TokenData::batch(std::int64_t first_row, std::int64_t count) const {
  const std::int64_t remaining = rows() - std::clamp<std::int64_t>(first_row, 0, rows());
  return state_->gather(first_row, std::min(count, remaining), [](std::int64_t row) { return row; });
}

TokenBatch TokenData::training_batch(std::int64_t first_row, std::int64_t count,
                                     std::optional<std::uint64_t> shuffle_seed) const {
  return state_->gather(first_row, count, [&](std::int64_t place) {
    if (!shuffle_seed) return place % rows();
    return detail::shuffled(place % rows(), rows(), hash_step(hash_step(0, *shuffle_seed), place / rows()));
  });
}

}  // namespace tessera
