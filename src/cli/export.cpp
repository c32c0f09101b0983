#include "cli/export.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/console.hpp"
#include "formats/output/folder_change.hpp"
#include "formats/output/places.hpp"
#include "formats/weight_files.hpp"
#include "tessera/formats/weight_folder.hpp"

namespace tessera::cli {

void require_model_destination(const std::string& out) {
  if (out.empty()) throw InputError("--out: the folder's name is empty");
  if (Checkpoint::is_at(out)) throw InputError(fmt::format("--out: {} is a checkpoint, which must stay as it is", out));
  detail::require_unprotected(out);
}

void require_vacancy(const Job& job, const ExportOptions& options, bool has_run) {
  const std::filesystem::path out = options.out;
  if (!detail::is_folder(out)) return;
  const std::set<std::string> names = detail::list_folder(out);
  for (const std::string& name : names) {
    if (detail::is_model_file(name) && detail::is_folder(out / name))
      throw InputError(fmt::format("{}: cannot write it: it is a folder", (out / name).string()));
  }
  const bool has_model = std::ranges::any_of(names, detail::is_weight_file);
  if (has_model && !has_run && !options.overwrite) {
    throw InputError(
        fmt::format("--out: {} holds a model. Replace it with --overwrite, or choose another folder.", options.out));
  }
  std::error_code ignored;
  if (has_model || has_run || std::filesystem::equivalent(job.options().model, out, ignored)) return;
  if (const auto foreign = detail::foreign_files(out, detail::is_model_file); !foreign.empty()) {
    throw InputError(fmt::format(
        "--out: {} has {}, which tessera did not write, and which would be taken for part of the model. Choose "
        "another folder.",
        options.out, fmt::join(foreign, ", ")));
  }
}

std::optional<std::filesystem::path> tensor_source_in(const std::filesystem::path& folder) {
  if (!Checkpoint::is_at(folder)) return WeightFolder::has_weights(folder) ? std::optional(folder) : std::nullopt;
  return detail::entry_exists(folder / source_record) ? std::optional(folder / source_record) : std::nullopt;
}

detail::CompanionFiles companions_of(const Job& job, const ExportOptions& options,
                                     const std::optional<Checkpoint>& checkpoint) {
  detail::CompanionFiles files = job.folder() ? detail::CompanionFiles(*job.folder()) : detail::CompanionFiles();
  if (checkpoint) files.continue_from(detail::CompanionFiles(checkpoint->path()));
  job.text().apply_to(files);
  files.forget_absent_code(options.out);

  std::vector<std::int32_t> ids = job.sets_stop_ids() ? job.stop_ids() : files.stop_ids(job.config());
  for (const std::int32_t id : job.text().end_ids()) {
    if (id < job.vocabulary() && std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  files.set_stop_ids(ids, job.config());
  return files;
}

SaveOptions save_options(const ExportOptions& options, const detail::CompanionFiles& companions,
                         const detail::ModelFacts& facts) {
  return {.dtype = dtype_named(options.weights),
          .max_file_bytes = options.max_file_bytes,
          .add_files = [&companions, &facts](const std::filesystem::path& folder) {
            companions.write(folder);
            detail::ExportRecord{facts}.write(folder);
          }};
}

void note_export(const Rank& rank, const SaveSummary& summary) {
  if (!rank.is_first()) return;
  if (summary.set_aside) {
    note(fmt::format("the replaced files that tessera has no record of writing are kept in {}",
                     summary.set_aside->string()));
  }
  if (summary.requantized) {
    note(
        "weights that were FP8 have been rounded to FP8 again, which rounds small changes away and adds its own "
        "error; evaluate the export, or write it with --weights bfloat16");
  }
  if (summary.beyond_transformers) {
    note(fmt::format("{}, which transformers does not read correctly; see --fp8-block and --experts of convert",
                     *summary.beyond_transformers));
  }
}

}  // namespace tessera::cli
