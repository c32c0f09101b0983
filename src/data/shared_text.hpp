#pragma once
// Text that one process tokenizes for all those of its job.

#include "data/corpus.hpp"
#include "data/rows.hpp"

namespace tessera::detail {

struct TokenizedText {
  SurveyedIds source;
  CorpusCounts counts;  ///< Only what was left out, and the longest example.
};

/// What `find` makes of these texts, and the store that holds it. In a job of several processes only the first to come
/// calls it, unless there is too little text for that to pay. `purpose` tells apart the uses of the same texts.
std::pair<Findings, FindingsStore> find_once_in(const std::vector<std::filesystem::path>& texts,
                                                const DataOptions& options, std::string_view purpose,
                                                const std::function<Findings()>& find);

/// The ids that `tokenize` makes of these texts, which it is called for as `find` is above.
TokenizedText tokenize_once(const std::vector<std::filesystem::path>& texts, const DataOptions& options,
                            const std::string& origin, const std::function<CorpusCounts(ScratchIds&)>& tokenize);

}  // namespace tessera::detail
