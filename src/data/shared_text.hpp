#pragma once
// Text that one process tokenizes for all those of its job.

#include "data/corpus.hpp"
#include "data/rows.hpp"

namespace tessera::detail {

struct TokenizedText {
  SurveyedIds source;
  CorpusCounts counts;  ///< Only what was left out, and the longest example.
};

/// The ids that `tokenize` makes of these texts. In a job of several processes only the first to come calls it, unless
/// there is too little text for that to pay.
TokenizedText tokenize_once(const std::vector<std::filesystem::path>& texts, const DataOptions& options,
                            const std::string& origin, const std::function<CorpusCounts(ScratchIds&)>& tokenize);

}  // namespace tessera::detail
