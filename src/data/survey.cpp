#include "data/survey.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "formats/output/places.hpp"
#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

/// Opens and locks the hidden file that keeps the survey of `file`. It stays closed where there can be none.
void open_survey_beside(const std::filesystem::path& file, Descriptor& holder) {
  const std::filesystem::path path = survey_beside(file);
  try {
    require_unprotected(std::filesystem::absolute(path).parent_path());
    await_lock(path, holder);
  } catch (const Error&) {
    holder.reset(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // Someone who could write may have left it.
  }
}

/// Stands for the ids without reading them all: their number, and a few stretches from all over.
std::uint64_t sampled_hash(const IdSource& ids) {
  constexpr std::int64_t stretches = 32, length = 256;
  std::uint64_t hash = ids.size();
  std::vector<std::int64_t> sample(length);
  for (std::int64_t i = 0; i < stretches; ++i) {
    const std::int64_t first = (ids.size() - length) * i / (stretches - 1);
    ids.read(first, sample);
    for (const std::int64_t id : sample) hash = hash_step(hash, id);
    for (const std::uint8_t mark : marks_of(ids, first, length)) hash = hash_step(hash, mark);
  }
  return hash;
}

}  // namespace

std::uint64_t checks_of(const DataOptions& options) {
  std::uint64_t hash = hash_step(0, options.vocabulary);
  if (!options.media) return hash;
  for (const std::int64_t id : {options.media->start, options.media->image, options.media->video})
    hash = hash_step(hash, id);
  return hash;
}

std::string survey_to_store(const IdSource& ids, const DataOptions& options, const std::string& origin) {
  return ids.size() < ids_worth_a_stored_survey ? "" : survey_ids(ids, options, origin).text(sampled_hash(ids));
}

std::string IdSurvey::text(std::uint64_t owner) const {
  const std::string numbers =
      fmt::format("{} {} {} {} {} {}", hash, documents, longest_document, examples, longest_supervised, largest_id);
  return fmt::format("{} {}", numbers, hash_text(owner, numbers));
}

std::optional<IdSurvey> IdSurvey::parse(const std::string& text, std::uint64_t owner) {
  IdSurvey survey;
  std::istringstream(text) >> survey.hash >> survey.documents >> survey.longest_document >> survey.examples >>
      survey.longest_supervised >> survey.largest_id;
  return survey.text(owner) == text ? std::optional(survey) : std::nullopt;
}

std::vector<std::uint8_t> marks_of(const IdSource& ids, std::int64_t first, std::int64_t count) {
  std::vector<std::uint8_t> marks(std::min(count, ids.size() - first));
  ids.read_marks(first, marks);
  if (first == 0) marks[0] &= not_scored;  // So that one document is the same as ids without marks.
  return marks;
}

// One pass does it all, as it may read a whole corpus from the disk.
IdSurvey survey_ids(const IdSource& ids, const DataOptions& options, const std::string& origin) {
  IdSurvey survey;
  std::int64_t previous = -1, document_start = 0;
  bool supervised = false;
  const auto end_document = [&](std::int64_t end) {
    const std::int64_t size = end - std::exchange(document_start, end);
    survey.longest_document = std::max(survey.longest_document, size);
    if (!std::exchange(supervised, false)) return;
    ++survey.examples;
    survey.longest_supervised = std::max(survey.longest_supervised, size);
  };
  std::vector<std::int64_t> chunk;
  for (std::int64_t first = 0; first < ids.size(); first += ids_per_read) {
    const std::vector<std::uint8_t> marks = marks_of(ids, first, ids_per_read);
    chunk.resize(marks.size());
    ids.read(first, chunk);
    for (std::int64_t i = 0; i < std::ssize(chunk); ++i) {
      const std::int64_t position = first + i;
      if (chunk[i] < 0 || chunk[i] >= options.vocabulary) {
        refuse(origin, "{} is outside the vocabulary of {}", ids.describe(chunk[i], position), options.vocabulary);
      }
      if (options.media) options.media->require_text(std::exchange(previous, chunk[i]), chunk[i], position, origin);
      survey.largest_id = std::max(survey.largest_id, chunk[i]);
      // A sum of independent terms lets the processor overlap them.
      survey.hash += hash_step(
          marks[i], static_cast<std::uint64_t>(position) * 0x80000001U + static_cast<std::uint64_t>(chunk[i]));
      if (marks[i] == 0) continue;
      if (marks[i] > (starts_document | not_scored))
        refuse(origin, "the mark {} at position {} is not known", marks[i], position);
      if ((marks[i] & starts_document) != 0) {
        ++survey.documents;
        end_document(position);
      }
      supervised |= (marks[i] & not_scored) != 0;
    }
  }
  end_document(ids.size());
  return survey;
}

IdSurvey survey_file(const IdSource& ids, const DataOptions& options, const std::filesystem::path& file) {
  if (ids.size() < ids_worth_a_stored_survey) return survey_ids(ids, options, file);
  // Only a pass that knew a model's placeholders vouches that there are none.
  const MediaMarks media = options.media.value_or(MediaMarks());
  std::uint64_t owner = sampled_hash(ids);
  std::optional<IdSurvey> survey = options.media ? std::nullopt : IdSurvey::parse(ids.stored_survey(), owner);
  if (!survey) {
    for (const std::int64_t id : {media.start, media.image, media.video}) owner = hash_step(owner, id);
    owner = hash_step(owner, ids.stamp());
    Descriptor beside;
    open_survey_beside(file, beside);
    std::string text(256, '\0');
    text.resize(std::max<std::int64_t>(beside.read(0, std::as_writable_bytes(std::span(text))), 0));
    survey = IdSurvey::parse(text, owner);
    if (!survey) {
      survey = survey_ids(ids, options, file);
      text = survey->text(owner);
      if (::ftruncate(beside.get(), 0) == 0) beside.write(std::as_bytes(std::span(text)));
    }
  }
  // Reading them finds the place of an id that is too large.
  return survey->largest_id < options.vocabulary ? *survey : survey_ids(ids, options, file);
}

}  // namespace tessera::detail
