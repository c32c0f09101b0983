#include "tessera/train/text_files.hpp"

#include <fmt/format.h>

#include "train/source/data_choice.hpp"
#include "train/source/text_choice.hpp"

namespace tessera {
namespace {

TokenCounts reported(const TokenCounts& counts, const Reporter& reporter) {
  detail::note_left_out(reporter, counts.without_reply, counts.documents + counts.without_reply.count);
  return counts;
}

}  // namespace

TextFiles::TextFiles(const std::vector<std::string>& names, ModelSettings model, FileSettings reading,
                     Reporter reporter)
    : reporter_(std::move(reporter)) {
  check_settings(model.all());
  check_settings(reading.all());
  if (model.model->empty() && model.tokenizer->empty()) throw InputError("tokenize needs --model or --tokenizer");
  const SourceOptions source{.reporter = reporter_};
  const detail::ModelPlace place = detail::find_model(model, source);
  if (!place.folder && !model.model->empty()) detail::preset_named(*model.model, source);
  const auto text = std::make_shared<detail::TextChoice>(model, place, reporter_);

  for (const DataSource& named : detail::sources_named(names, 1, reporter_)) {
    if (named.weight) {
      throw InputError(
          fmt::format("--file: {} has a weight; tokenize each source by itself, and give the weights to train",
                      named.files[0].string()));
    }
    files_.insert(files_.end(), named.files.begin(), named.files.end());
  }
  options_ = detail::with_file_settings(text->text_options(), reading);
}

TokenCounts TextFiles::tokenize(const std::function<void(std::span<const std::int32_t>)>& take) const {
  return reported(tokenize_files(files_, options_, take), reporter_);
}

TokenCounts TextFiles::write(const std::filesystem::path& out) const {
  return reported(write_tokens(files_, options_, out), reporter_);
}

}  // namespace tessera
