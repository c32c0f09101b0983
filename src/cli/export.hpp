#pragma once
// What `train` and `convert` share in writing a model.

#include "cli/job.hpp"
#include "formats/companion_files.hpp"

namespace tessera::cli {

/// In a checkpoint: what `record_source` kept of the model that the run started from.
inline constexpr const char* source_record = "source.safetensors";

/// Throws unless `--out` names a place where a model may be written.
void require_model_destination(const std::string& out);

/// Throws if an export would displace a model unasked, or files of the user's in a folder that has none. `has_run` says
/// that the folder's run is being continued or replaced.
void require_vacancy(const Job& job, const ExportOptions& options, bool has_run);

/// The files whose names, layout and unused tensors an export of this model folder or checkpoint keeps.
std::optional<std::filesystem::path> tensor_source_in(const std::filesystem::path& folder);

/// The files that go with the job's model, as they are now. A resumed run also has those of its `checkpoint`.
detail::CompanionFiles companions_of(const Job& job, const ExportOptions& options,
                                     const std::optional<Checkpoint>& checkpoint = {});

/// For a whole export with these files and facts, which must outlive the result.
SaveOptions save_options(const ExportOptions& options, const detail::CompanionFiles& companions,
                         const detail::ModelFacts& facts);

/// On the first rank, says what the user should know of an export.
void note_export(const Rank& rank, const SaveSummary& summary);

}  // namespace tessera::cli
