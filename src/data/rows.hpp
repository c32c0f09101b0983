#pragma once

#include "data/scratch_ids.hpp"
#include "data/survey.hpp"

namespace tessera::detail {

struct Document {
  std::int64_t first = 0, size = 0;
  bool is_supervised = false;
};

void for_each_document(const IdSource& ids, const std::function<void(const Document&)>& visit);

/// One source of ids, cut into rows.
class Rows {
 public:
  Rows(std::shared_ptr<const IdSource> ids, std::string origin, const IdSurvey& survey, const DataOptions& options);

  /// The length of rows that are stored as such.
  std::optional<std::int64_t> stored_length() const;
  /// The sequence length to use if the user names none.
  std::int64_t natural_length(const DataOptions& options) const;
  const std::shared_ptr<const IdSource>& ids() const { return ids_; }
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
  void pack_documents();
  void add_row(Span span);
  Span span_of(std::int64_t row) const;

  std::shared_ptr<const IdSource> ids_;
  std::string origin_;
  IdSurvey survey_;
  std::int64_t vocabulary_;
  std::optional<MediaMarks> media_;
  std::optional<std::int32_t> document_end_;
  bool pack_;
  std::int64_t length_ = 0, count_ = 0;
  ScratchArray spans_;  // For each row that is not a plain window: the two halves of its first position, and its size.
};

}  // namespace tessera::detail
