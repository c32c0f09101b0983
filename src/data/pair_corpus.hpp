#pragma once
// Files of preference pairs as token ids, made once for a job.

#include <array>

#include "data/findings_store.hpp"
#include "data/scratch_ids.hpp"

namespace tessera::detail {

/// Where a pair's two sequences lie, one after the other.
struct StoredPair {
  std::int64_t first = 0;
  std::array<std::int32_t, 2> sizes{};
  std::uint64_t hash = 0;
};

struct PairCorpus {
  std::shared_ptr<const ScratchIds> ids;
  FindingsStore store;  ///< Keeps the job's file for processes that come late.
  std::vector<std::vector<StoredPair>> by_source{};
  LeftOut too_long{}, without_reply{};
  bool is_text = false;
};

/// Throws `InputError` if a source has no pair, or if too many of its pairs must be left out.
PairCorpus read_pair_corpus(const std::vector<std::vector<std::filesystem::path>>& sources, DataOptions options);

}  // namespace tessera::detail
