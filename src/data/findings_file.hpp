#pragma once
// The file through which one process hands the result of a pass over the data to others.

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/scratch_ids.hpp"

namespace tessera::detail {

/// What a pass over a corpus found.
struct Findings {
  ScratchArray values;
  std::vector<std::string> notes{};
};

/// How long such a file stays.
struct FindingsLife {
  /// If set, it stays for later runs. Otherwise the last process to let go of it removes it.
  bool is_kept = false;
  /// If above 1, it loses its name once so many have opened it, so that not even a kill leaves it behind.
  int readers = 1;
};

/// Reads the findings in `path`. The first process to come writes them, from `find`, while the others wait. If that
/// fails, each calls `find` for itself. Nothing, and no call, if `path` cannot be locked or be the user's alone.
std::optional<Findings> share_findings(const std::filesystem::path& path, FindingsLife life,
                                       const std::function<Findings()>& find);

/// Removes such a file if it is the user's, and no process has it.
void remove_unused_findings(const std::filesystem::path& path);

}  // namespace tessera::detail
