#include "train/source/data_choice.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "train/source/source_state.hpp"

namespace tessera {

TextOptions detail::with_file_settings(TextOptions options, const FileSettings& files) {
  options.columns = Columns::parse(*files.columns);
  if (const std::string& format = *files.format; !format.empty())
    options.format = format == "text" ? TextFormat::text : format == "json" ? TextFormat::json : TextFormat::csv;
  options.max_left_out = files.max_left_out.value_or(options.max_left_out);
  return options;
}

std::vector<DataSource> detail::sources_named(const std::vector<std::string>& names, int processes,
                                              const Reporter& reporter) {
  std::vector<DataSource> sources;
  for (const std::string& name : names) {
    const DataSource& source = sources.emplace_back(DataSource::parse(name));
    if (processes > 1 && source.has_stream()) {
      throw InputError(
          fmt::format("'{}' is a pipe, which {} processes cannot all read; pipe it into 'tessera tokenize --out' first",
                      name, processes));
    }
    if (source.passed_over.empty()) continue;
    const std::size_t files = source.files.size(), more = source.passed_over.size() - 1;
    reporter.note(fmt::format("{}: reading {} file{}, and passing over {}{}", name, files, files == 1 ? "" : "s",
                              source.passed_over[0].string(), more > 0 ? fmt::format(" and {} more", more) : ""));
  }
  return sources;
}

void detail::note_left_out(const Reporter& reporter, const LeftOut& lost, std::int64_t total, std::string_view cause) {
  if (lost.count > 0)
    reporter.note(fmt::format("leaving out {} of {} examples {} ({})", lost.count, total, cause, lost.instance));
}

TokenData ModelSource::open_data(const DataSettings& data, std::int64_t default_length,
                                 const std::filesystem::path& shared_folder) const {
  check_settings(DataSettings(data).all());
  DataOptions options{.vocabulary = vocabulary(),
                      .length = data.seq.find(),
                      .default_length = std::min(default_length, max_positions()),
                      .seed = *settings().seed,
                      .media = state_->description.media,
                      .longest_default = std::min<std::int64_t>(4096, max_positions()),
                      .pack = !*data.no_pack,
                      .shared_folder = shared_folder,
                      .processes = settings().place().count};
  if (data.document_end.has_value()) options.document_end = static_cast<std::int32_t>(*data.document_end);
  if (data.is_synthetic()) return TokenData::synthetic(options);
  if (std::ranges::count(*data.data, "synthetic") > 0) throw InputError("synthetic data cannot be mixed with files");
  options.text = detail::with_file_settings(state_->text->text_options(), data);

  const Reporter reporter = detail::on_first_process(state_->options.reporter, settings());
  TokenData rows = TokenData::open_all(detail::sources_named(*data.data, settings().place().count, reporter), options);
  const DataCounts& counts = rows.counts();
  const std::int64_t total = counts.examples + counts.too_long.count + counts.without_reply.count;
  detail::note_left_out(reporter, counts.without_reply, total + counts.texts);
  detail::note_left_out(reporter, counts.too_long, total,
                        fmt::format("for being longer than {} tokens", rows.length()));
  return rows;
}

PreferenceData ModelSource::open_preferences(const DataSettings& data,
                                             const std::filesystem::path& shared_folder) const {
  check_settings(DataSettings(data).all());
  if (std::ranges::count(*data.data, "synthetic") > 0)
    throw InputError("DPO needs pairs from files, not synthetic data");
  if (data.document_end.given()) throw InputError("--document-end has no effect on pairs, which are not packed");
  const DataOptions options{.vocabulary = vocabulary(),
                            .length = data.seq.find(),
                            .media = state_->description.media,
                            .longest_default = std::min<std::int64_t>(4096, max_positions()),
                            .text = detail::with_file_settings(state_->text->text_options(), data),
                            .shared_folder = shared_folder,
                            .processes = settings().place().count};
  const Reporter reporter = detail::on_first_process(state_->options.reporter, settings());
  PreferenceData pairs =
      PreferenceData::open_all(detail::sources_named(*data.data, settings().place().count, reporter), options);
  const DataCounts& counts = pairs.counts();
  const std::int64_t total = counts.examples + counts.too_long.count + counts.without_reply.count;
  detail::note_left_out(reporter, counts.without_reply, total, "for want of a prompt or an answer");
  detail::note_left_out(reporter, counts.too_long, total, "for being too long");
  return pairs;
}

}  // namespace tessera
