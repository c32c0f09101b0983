#include "train/source/export.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "formats/output/folder_change.hpp"
#include "formats/output/places.hpp"
#include "formats/weight_files.hpp"
#include "tessera/formats/weight_folder.hpp"

namespace tessera {

void require_model_destination(const std::string& out) {
  if (out.empty()) throw InputError("--out: the folder's name is empty");
  if (Checkpoint::is_at(out)) throw InputError(fmt::format("--out: {} is a checkpoint, which must stay as it is", out));
  detail::require_unprotected(out);
}

namespace detail {

void require_vacancy(const ModelSource& source, const ExportSettings& output, bool has_run) {
  const std::filesystem::path out = *output.out;
  if (!is_folder(out)) return;
  const std::set<std::string> names = list_folder(out);
  for (const std::string& name : names) {
    if (is_model_file(name) && is_folder(out / name))
      throw InputError(fmt::format("{}: cannot write it: it is a folder", (out / name).string()));
  }
  const bool has_model = std::ranges::any_of(names, is_weight_file);
  if (has_model && !has_run && !*output.overwrite) {
    throw InputError(
        fmt::format("--out: {} holds a model. Replace it with --overwrite, or choose another folder.", *output.out));
  }
  std::error_code ignored;
  if (has_model || has_run || std::filesystem::equivalent(*source.settings().model, out, ignored)) return;
  if (const auto foreign = foreign_files(out, is_model_file); !foreign.empty()) {
    throw InputError(fmt::format(
        "--out: {} has {}, which tessera did not write, and which would be taken for part of the model. Choose "
        "another folder.",
        *output.out, fmt::join(foreign, ", ")));
  }
}

std::optional<std::filesystem::path> tensor_source_in(const std::filesystem::path& folder) {
  if (!Checkpoint::is_at(folder)) return WeightFolder::has_weights(folder) ? std::optional(folder) : std::nullopt;
  return entry_exists(folder / source_record) ? std::optional(folder / source_record) : std::nullopt;
}

CompanionFiles companions_of(const ModelSource& source, const ExportSettings& output,
                             const std::optional<Checkpoint>& checkpoint) {
  const SourceState& state = SourceState::of(source);
  CompanionFiles files = source.folder() ? CompanionFiles(*source.folder()) : CompanionFiles();
  if (const auto& adapter = state.place.adapter) {
    if (adapter->has_own_text()) files.drop_tokenizer();
    files.continue_from(CompanionFiles(adapter->folder()));
  }
  if (checkpoint) files.continue_from(CompanionFiles(checkpoint->path()));
  state.text->apply_to(files);
  files.forget_absent_code(*output.out);

  std::vector<std::int32_t> ids = state.sets_stop_ids() ? state.stop_ids() : files.stop_ids(source.config());
  for (const std::int32_t id : state.text->end_ids()) {
    if (id < source.vocabulary() && std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  files.set_stop_ids(ids, source.config());
  return files;
}

SaveOptions save_options(const ExportSettings& output, const CompanionFiles& companions, const ModelFacts& facts) {
  return {.dtype = dtype_named(*output.weights),
          .max_file_bytes = *output.max_file_size,
          .add_files = [&companions, &facts](const std::filesystem::path& folder) {
            companions.write(folder);
            ExportRecord{facts}.write(folder);
          }};
}

AdapterSaveOptions adapter_save_options(const ExportSettings& output, const CompanionFiles& companions,
                                        const ModelFacts& facts, const AdapterRecord& base) {
  const SaveOptions whole = save_options(output, companions, facts);
  return {.base_model = base.base,
          .dtype = whole.dtype,
          .replace_model = true,  // `require_vacancy` has asked.
          .add_files = [usual = whole.add_files, &base](const std::filesystem::path& folder) {
            usual(folder);
            base.write(folder);
          }};
}

void note_export(const ModelSource& source, const Rank& rank, const SaveSummary& summary) {
  if (!rank.is_first()) return;
  const Reporter& reporter = SourceState::of(source).options.reporter;
  if (summary.set_aside) {
    reporter.note(fmt::format("the replaced files that tessera has no record of writing are kept in {}",
                              summary.set_aside->string()));
  }
  if (summary.requantized) {
    reporter.note(
        "weights that were FP8 have been rounded to FP8 again, which adds an error of its own; "
        "evaluate the export, or write it with --weights bfloat16");
  }
  if (summary.beyond_transformers) {
    reporter.note(
        fmt::format("{}, which transformers does not read correctly; see --fp8-block and --experts of convert",
                    *summary.beyond_transformers));
  }
}

}  // namespace detail
}  // namespace tessera
