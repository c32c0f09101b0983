#pragma once
// What must be known of all of a source's ids before any is used, and how that is kept so that it is found only once.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "data/id_source.hpp"
#include "tessera/data/token_data.hpp"

namespace tessera::detail {

/// What one pass over a source finds.
struct IdSurvey {
  std::uint64_t hash = 0;
  std::int64_t documents = 1, longest_document = 0;
  std::int64_t examples = 0, longest_supervised = 0;  ///< Only SFT examples: documents with masked tokens.
  std::int64_t largest_id = 0;

  /// The numbers above, and a hash of them and of `owner`, which stands for the ids that they describe.
  std::string text(std::uint64_t owner) const;
  /// Nothing unless it is such a text for this owner.
  static std::optional<IdSurvey> parse(const std::string& text, std::uint64_t owner);
};

/// Fewer ids are surveyed at each opening, which takes a few milliseconds.
inline constexpr std::int64_t ids_worth_a_stored_survey = 1 << 20;
inline constexpr std::int64_t ids_per_read = 1 << 16;

/// The hidden file that keeps the survey of `file`.
inline std::filesystem::path survey_beside(const std::filesystem::path& file) {
  return file.parent_path() / ("." + file.filename().string() + ".survey");
}

/// Up to `count` marks from `first`.
std::vector<std::uint8_t> marks_of(const IdSource& ids, std::int64_t first, std::int64_t count);

/// Hashes and counts a source's documents, and checks every id.
IdSurvey survey_ids(const IdSource& ids, const DataOptions& options, const std::string& origin);

/// A hash of the options that `survey_ids` checks the ids against.
std::uint64_t checks_of(const DataOptions& options);

/// The survey as a text for a file's header. It is empty if there are few ids.
std::string survey_to_store(const IdSource& ids, const DataOptions& options, const std::string& origin);

/// The same for the ids in `file`, without reading them if the file has a survey, or has one beside it. Otherwise one
/// is left there if the folder allows, and processes that come meanwhile wait for it.
IdSurvey survey_file(const IdSource& ids, const DataOptions& options, const std::filesystem::path& file);

}  // namespace tessera::detail
