#pragma once
// What a run and a conversion share in writing a model.

#include "formats/companion_files.hpp"
#include "tessera/train/lora.hpp"
#include "train/source/source_state.hpp"

namespace tessera::detail {

/// In a checkpoint: what `record_source` kept of the model that the run started from.
inline constexpr const char* source_record = "source.safetensors";

/// Throws if an export would displace a model unasked, or files of the user's in a folder that has none. `has_run` says
/// that the folder's run is being continued or replaced.
void require_vacancy(const ModelSource& source, const ExportSettings& output, bool has_run);

/// The files whose names, layout and unused tensors an export of this model folder or checkpoint keeps.
std::optional<std::filesystem::path> tensor_source_in(const std::filesystem::path& folder);

/// The files that go with the source's model, as they are now. A resumed run also has those of its `checkpoint`.
CompanionFiles companions_of(const ModelSource& source, const ExportSettings& output,
                             const std::optional<Checkpoint>& checkpoint = {});

/// For a whole export with these files and facts, which must outlive the result.
SaveOptions save_options(const ExportSettings& output, const CompanionFiles& companions, const ModelFacts& facts);

/// The same for an adapter on `base`, which must outlive the result too.
AdapterSaveOptions adapter_save_options(const ExportSettings& output, const CompanionFiles& companions,
                                        const ModelFacts& facts, const AdapterRecord& base);

/// On the first rank, says what the user should know of an export.
void note_export(const ModelSource& source, const Rank& rank, const SaveSummary& summary);

}  // namespace tessera::detail
