#pragma once
// Text that one process tokenizes for all those of its job.

#include "data/corpus.hpp"
#include "data/scratch_ids.hpp"

namespace tessera::detail {

struct SharedText {
  std::shared_ptr<const IdSource> ids;
  std::filesystem::path file;
  CorpusCounts counts;  ///< Only what was left out, and the longest example.
};

/// Whether the options have a folder to share in, and there is enough text for that to pay.
bool is_worth_sharing(const std::vector<std::filesystem::path>& texts, const DataOptions& options);

/// Opens the token file for these texts and options. The first process to come makes it with `tokenize`.
SharedText open_shared_text(const std::vector<std::filesystem::path>& texts, const DataOptions& options,
                            const std::function<CorpusCounts(ScratchIds&)>& tokenize);

/// Removes such files, which a killed job leaves behind.
void remove_shared_texts(const std::filesystem::path& folder);

}  // namespace tessera::detail
