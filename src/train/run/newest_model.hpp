#pragma once
// Which weights a folder stands for, and what is known of them.

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "formats/output/export_record.hpp"
#include "tessera/train/checkpoint.hpp"

namespace tessera::detail {

/// The names of a run's checkpoint values that say something of its model.
namespace run_values {
inline constexpr const char* row_length = "--seq";
inline constexpr const char* reads_bytes = "reads_bytes";
inline constexpr const char* skipped_in_a_row = "skipped_in_a_row";
inline constexpr const char* no_finite_loss = "no_finite_loss";
}  // namespace run_values

using Notify = std::function<void(const std::string& note)>;

/// `folder`, or the newest checkpoint of its run if that is newer than its export. Checkpoints that are damaged or have
/// diverged are passed over, and a replacement counts only once it has finished, or if there is nothing else.
std::filesystem::path newest_model_in(const std::filesystem::path& folder, const Notify& notify);

/// Throws `DamagedCheckpoint` if its run found that it gives no finite loss, since nothing can be continued from there.
void require_finite_loss(const Checkpoint& checkpoint);

/// The newest checkpoint that opens, of the run that resuming in `out` would continue.
std::optional<Checkpoint> checkpoint_to_resume(const std::filesystem::path& out);

/// Of an export or a checkpoint, without a checkpoint's delayed ranges.
ModelFacts facts_of(const std::filesystem::path& folder);

/// Makes the facts those of an export to `out` that supersedes the checkpoints there.
void supersede_checkpoints(ModelFacts& facts, const std::filesystem::path& out);

}  // namespace tessera::detail
