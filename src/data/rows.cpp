#include "data/rows.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {

void for_each_document(const IdSource& ids, const std::function<void(const Document&)>& visit) {
  Document document;
  for (std::int64_t first = 0; first < ids.size(); first += ids_per_read) {
    for (const std::uint8_t mark : marks_of(ids, first, ids_per_read)) {
      if ((mark & starts_document) != 0) visit(std::exchange(document, {document.first + document.size}));
      ++document.size;
      document.is_supervised |= (mark & not_scored) != 0;
    }
  }
  visit(document);
}

Findings SurveyedIds::once(std::string_view question, const std::function<Findings()>& find) const {
  return store.once(hash_text(hash_step(survey.hash, ids->size()), question), find);
}

Rows::Rows(SurveyedIds source, std::string origin, const DataOptions& options)
    : ids_(std::move(source.ids)),
      origin_(std::move(origin)),
      survey_(source.survey),
      store_(std::move(source.store)),
      vocabulary_(options.vocabulary),
      media_(options.media),
      document_end_(options.document_end),
      pack_(options.pack) {
  if (ids_->size() < 2)
    refuse(origin_, "has {}, but an input and its target take two", ids_->size() == 0 ? "no tokens" : "only one token");
  if (survey_.documents == ids_->size())
    refuse(origin_, "each document has one token, but an input and its target take two");
  if (stored_length() == 0) refuse(origin_, "its rows hold one id each, so none has a target; save the array flat");
}

std::optional<std::int64_t> Rows::stored_length() const {
  const std::optional<std::int64_t> size = ids_->row_size();
  return size ? std::optional(*size - 1) : std::nullopt;
}

std::int64_t Rows::natural_length(const DataOptions& options) const {
  const std::int64_t usual = std::min(options.default_length, (pack_ ? ids_->size() : survey_.longest_document) - 1);
  return std::max(usual, std::min(survey_.longest_supervised - 1, options.longest_default));
}

void Rows::cut(std::int64_t length) {
  length_ = length;
  if (const std::optional<std::int64_t> stored = stored_length()) {
    if (stored != length) {
      refuse(origin_, "its rows of {} ids have the sequence length {}, not {}; ask for {}, or save the array flat",
             *stored + 1, *stored, length, *stored);
    }
    count_ = ids_->size() / (length + 1);
  } else if (keeps_documents_whole()) {
    spans_ = source().once(fmt::format("rows {} {}", length, pack_), [&] { return Findings{pack_documents()}; }).values;
    count_ = spans_.size() / 3;
    if (count_ == 0) refuse(origin_, "has no token to learn");
  } else {
    count_ = (ids_->size() - 2) / length + 1;
  }
}

void Rows::add_row(Span span, ScratchArray& spans) const {
  if (span.size < 2) return;
  // Documents of one token, or those of a token file without a scored one, may fill a row with no target.
  const std::vector<std::uint8_t> marks = marks_of(*ids_, span.first, span.size);
  if (std::find(marks.begin() + 1, marks.end(), 0) == marks.end()) return;
  spans.append(std::array{static_cast<std::uint32_t>(span.first >> 32), static_cast<std::uint32_t>(span.first),
                          static_cast<std::uint32_t>(span.size)});
}

ScratchArray Rows::pack_documents() const {
  ScratchArray spans;
  Span row;
  for_each_document(*ids_, [&](const Document& whole) {
    Span document{whole.first, whole.size};
    if (pack_ && row.size + document.size <= length_ + 1) {
      row.size += document.size;
      return;
    }
    add_row(row, spans);
    for (; document.size > length_ + 1; document = {document.first + length_, document.size - length_})
      add_row({document.first, length_ + 1}, spans);
    row = document;
  });
  add_row(row, spans);
  return spans;
}

Rows::Span Rows::span_of(std::int64_t row) const {
  if (spans_.size() == 0) {
    const std::int64_t first = row * ids_->row_size().value_or(length_);
    return {first, std::min(length_ + 1, ids_->size() - first)};
  }
  std::array<std::uint32_t, 3> parts{};
  spans_.read(3 * row, parts);
  return {std::int64_t{parts[0]} << 32 | parts[1], parts[2]};
}

std::uint64_t Rows::fingerprint() const {
  std::uint64_t hash = survey_.hash;
  for (const std::int64_t value : {ids_->size(), length_, count_, std::int64_t{document_end_.value_or(-1)}})
    hash = hash_step(hash, value);
  return pack_ || survey_.documents == 1 ? hash : hash_step(hash, 0);
}

void Rows::copy(std::int64_t row, TokenBatch& batch, std::int64_t batch_row) const {
  const Span span = span_of(row);
  const std::vector<std::uint8_t> marks = marks_of(*ids_, span.first, span.size);
  std::vector<std::int64_t> window(span.size);
  ids_->read(span.first, window);
  // A stored survey may be wrong about a file that was edited.
  for (std::int64_t i = 0; i < span.size; ++i) {
    if (window[i] < 0 || window[i] >= vocabulary_)
      refuse(origin_, "{} is outside the vocabulary of {}", ids_->describe(window[i], span.first + i), vocabulary_);
    if (media_ && i > 0) media_->require_text(window[i - 1], window[i], span.first + i, origin_);
  }
  std::int32_t segment = 0;
  for (std::int64_t i = 0, at = batch_row * length_; i < length_; ++i, ++at) {
    if (!batch.segments.empty()) batch.segments[at] = segment;
    if (i + 1 >= span.size) continue;
    batch.inputs[at] = static_cast<std::int32_t>(window[i]);
    if (window[i] == document_end_ || (marks[i + 1] & starts_document) != 0) {
      ++segment;
    } else if (marks[i + 1] == 0) {
      batch.targets[at] = static_cast<std::int32_t>(window[i + 1]);
    }
  }
}

}  // namespace tessera::detail
