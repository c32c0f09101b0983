#pragma once

#include "data/findings_store.hpp"
#include "data/survey.hpp"

namespace tessera::detail {

struct Document {
  std::int64_t first = 0, size = 0;
  bool is_supervised = false;
};

void for_each_document(const IdSource& ids, const std::function<void(const Document&)>& visit);

/// Ids with their survey, and the store for what else takes a pass over them.
struct SurveyedIds {
  std::shared_ptr<const IdSource> ids;
  IdSurvey survey;
  FindingsStore store{};

  /// What `find` gives for these ids. `question` must name all else that decides it.
  Findings once(std::string_view question, const std::function<Findings()>& find) const;
};

/// One source of ids, cut into rows.
class Rows {
 public:
  Rows(SurveyedIds source, std::string origin, const DataOptions& options);

  /// The length of rows that are stored as such.
  std::optional<std::int64_t> stored_length() const;
  /// The sequence length to use if the user names none.
  std::int64_t natural_length(const DataOptions& options) const;
  SurveyedIds source() const { return {ids_, survey_, store_}; }
  const IdSurvey& survey() const { return survey_; }
  /// Cuts the ids into rows. Call it once, before the methods below. Every SFT example must fit in `length`.
  void cut(std::int64_t length);

  const std::string& origin() const { return origin_; }
  std::int64_t count() const { return count_; }
  std::uint64_t fingerprint() const;
  bool has_segments() const { return document_end_ || (survey_.documents > 1 && pack_); }
  /// Fills a row of a batch that starts as padding.
  void copy(std::int64_t row, TokenBatch& batch, std::int64_t batch_row) const;

 private:
  struct Span {
    std::int64_t first = 0, size = 0;
  };

  bool keeps_documents_whole() const { return survey_.longest_supervised > 0 || (!pack_ && survey_.documents > 1); }
  ScratchArray pack_documents() const;
  void add_row(Span span, ScratchArray& spans) const;
  Span span_of(std::int64_t row) const;

  std::shared_ptr<const IdSource> ids_;
  std::string origin_;
  IdSurvey survey_;
  FindingsStore store_;
  std::int64_t vocabulary_;
  std::optional<MediaMarks> media_;
  std::optional<std::int32_t> document_end_;
  bool pack_;
  std::int64_t length_ = 0, count_ = 0;
  ScratchArray spans_;  // For each row that is not a plain window: the two halves of its first position, and its size.
};

}  // namespace tessera::detail
