#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/console.hpp"
#include "cli/data_choice.hpp"
#include "cli/downloads.hpp"
#include "cli/job.hpp"

namespace tessera::cli {

// It needs no config, so it also serves models that tessera cannot run.
void run_tokenize(const CommonOptions& common, const TokenizeOptions& options) {
  if (common.place().index > 0) return;
  if (common.model.empty() && common.text.tokenizer.empty()) throw InputError("tokenize needs --model or --tokenizer");
  const std::optional<HubModel> hub = model_from_hub(common);
  const std::optional<std::filesystem::path> folder = hub ? hub->folder() : folder_named(common);
  if (!folder && !common.model.empty()) preset_named(common.model);
  const TextChoice text(common, folder, hub.has_value());

  std::vector<std::filesystem::path> files;
  for (const DataSource& source : sources_named(options.files, {})) {
    if (source.weight) {
      throw InputError(
          fmt::format("--file: {} has a weight; tokenize each source by itself, and give the weights to train",
                      source.files[0].string()));
    }
    files.insert(files.end(), source.files.begin(), source.files.end());
  }
  const TextOptions reading = with_file_choice(text.text_options(), options.reading);
  if (options.out) {
    const TokenCounts counts = write_tokens(files, reading, *options.out);
    note_left_out(counts);
    if (counts.documents > 1 && options.out->ends_with(".npy"))
      note("a .npy file has no boundaries between documents; train on it with --document-end");
    Record record;
    record.integer("tokens", counts.tokens).integer("documents", counts.documents).integer("scored", counts.scored);
    record.integer("left_out", counts.without_reply.count);
    return print(common.json ? record.line()
                             : fmt::format("{} tokens in {} documents, {} of them scored\n", counts.tokens,
                                           counts.documents, counts.scored));
  }
  // The ids are printed as they come, since they may be more than memory holds.
  const std::string_view opening = common.json ? R"({"ids":[)" : "";
  std::string_view before = opening;
  const TokenCounts counts = tokenize_files(files, reading, [&](std::span<const std::int32_t> ids) {
    print(fmt::format("{}{}", std::exchange(before, ","), fmt::join(ids, ",")));
  });
  print(fmt::format("{}{}\n", counts.tokens == 0 ? opening : "",
                    common.json ? fmt::format(R"(],"tokens":{}}})", counts.tokens) : ""));
  note_left_out(counts);
}

}  // namespace tessera::cli
