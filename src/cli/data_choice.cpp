#include "cli/data_choice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "cli/console.hpp"
#include "runtime/parse_number.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::cli {
namespace {

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void note_lost(const LeftOut& lost, std::int64_t total, std::string_view cause) {
  if (lost.count > 0)
    note(fmt::format("leaving out {} of {} examples {} ({})", lost.count, total, cause, lost.instance));
}

/// "0.05" or "5%".
std::optional<double> share_spelled(const std::string& text) {
  std::error_code ignored;
  if (std::filesystem::exists(text, ignored)) return std::nullopt;
  if (!text.ends_with('%')) return detail::parse_number<double>(text);
  return detail::parse_number<double>(text.substr(0, text.size() - 1) + "e-2");
}

/// The real path of each file, with whether a folder or a glob has brought it in.
std::map<std::filesystem::path, bool> files_behind(const std::vector<std::string>& names) {
  std::map<std::filesystem::path, bool> files;
  for (const std::string& name : names) {
    for (const std::filesystem::path& file : DataSource::parse(name).files) {
      std::error_code error;
      const std::filesystem::path real = std::filesystem::canonical(file, error);
      if (!error) files[real] |= name != file.string() && !name.starts_with(file.string() + ':');
    }
  }
  return files;
}

}  // namespace

TextOptions with_file_choice(TextOptions options, const FileChoice& choice) {
  options.columns = Columns::parse(choice.columns);
  if (!choice.format.empty())
    options.format = choice.format == "text"   ? TextFormat::text
                     : choice.format == "json" ? TextFormat::json
                                               : TextFormat::csv;
  options.max_left_out = choice.max_left_out.value_or(options.max_left_out);
  return options;
}

std::vector<DataSource> sources_named(const std::vector<std::string>& names, ProcessPlace place) {
  std::vector<DataSource> sources;
  for (const std::string& name : names) {
    const DataSource& source = sources.emplace_back(DataSource::parse(name));
    if (place.count > 1 && source.has_stream()) {
      throw InputError(
          fmt::format("'{}' is a pipe, which {} processes cannot all read; pipe it into 'tessera tokenize --out' first",
                      name, place.count));
    }
    if (place.index > 0 || source.passed_over.empty()) continue;
    const std::size_t more = source.passed_over.size() - 1;
    note(fmt::format("{}: reading {}, and passing over {}{}", name, counted(std::ssize(source.files), "file"),
                     source.passed_over[0].string(), more > 0 ? fmt::format(" and {} more", more) : ""));
  }
  return sources;
}

void take_held_out_share(TrainOptions& options) {
  for (const std::string& text : options.validation) {
    options.held_out = share_spelled(text);
    if (!options.held_out) continue;
    if (options.validation.size() > 1) throw InputError("--validation takes either one share or files");
    if (!(*options.held_out > 0) || *options.held_out >= 1)
      throw InputError(
          fmt::format("--validation: '{}' is neither a file nor a share between 0 and 1, such as 0.05", text));
  }
  if (options.held_out) options.validation.clear();
}

void require_validation_apart(const TrainOptions& options, bool is_resumed) {
  if (options.validation.empty()) return;
  const std::map<std::filesystem::path, bool> training = files_behind(options.data.sources);
  for (const auto& [file, is_listed] : files_behind(options.validation)) {
    const auto found = training.find(file);
    if (found == training.end() || !(is_listed || found->second)) continue;
    const std::string overlap = file.string() + " is in both --data and --validation";
    if (is_resumed) return note(overlap + ", so the validation loss is measured on training data");
    throw InputError(overlap + "; move it, or name the files of each");
  }
}

void note_left_out(const TokenData& data) {
  const DataCounts& counts = data.counts();
  const std::int64_t total = counts.examples + counts.too_long.count + counts.without_reply.count;
  note_lost(counts.without_reply, total + counts.texts, "for want of a reply to learn");
  note_lost(counts.too_long, total, fmt::format("for being longer than {} tokens", data.length()));
}

void note_left_out(const TokenCounts& counts) {
  note_lost(counts.without_reply, counts.documents + counts.without_reply.count, "for want of a reply to learn");
}

std::string contents_of(const TokenData& data) {
  const DataCounts& counts = data.counts();
  std::string examples = counts.examples > 0 ? counted(counts.examples, "example") : "";
  if (counts.texts == 0) return examples;
  return (examples.empty() ? "" : examples + " and ") + counted(counts.texts, "document");
}

std::string describe_rows(const TokenData& data) {
  const std::string contents = contents_of(data);
  if (contents.empty()) return fmt::format("{} rows of {} tokens", data.rows(), data.length());
  return fmt::format("{} in {} of {} tokens", contents, counted(data.rows(), "sequence"), data.length());
}

std::string describe_batch(const TokenData& data, std::int64_t rows) {
  if (contents_of(data).empty()) return fmt::format("{} rows", rows);
  const double each = static_cast<double>(data.counts().examples) / static_cast<double>(data.rows());
  const std::int64_t examples = std::llround(each * static_cast<double>(rows));
  return counted(rows, "sequence") + (examples > 0 ? fmt::format(" (about {})", counted(examples, "example")) : "");
}

void record_counts(const TokenData& data, Record& record) {
  const DataCounts& counts = data.counts();
  if (counts.examples == 0) return;
  record.integer("examples", counts.examples).integer("left_out", counts.too_long.count + counts.without_reply.count);
}

}  // namespace tessera::cli
