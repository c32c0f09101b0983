#pragma once
// What happens to a command's arguments before they are parsed.

#include <map>
#include <string>
#include <vector>

namespace tessera::cli {

enum class Takes : unsigned char { nothing, one_value, many_values };

struct KnownOption {
  Takes takes = Takes::nothing;
  std::vector<std::string> rivals;  ///< Its own names, and those of the options that it excludes.
};

/// By name, such as "--lr".
using KnownOptions = std::map<std::string, KnownOption>;

struct Arguments {
  std::vector<std::string> words;
  std::string run_file;  ///< That of `--config`, if there is one.
};

/// Refuses an unknown option with a suggestion, and adds those of the run file that the command line does not have.
Arguments complete_arguments(std::vector<std::string> words, const KnownOptions& known);

}  // namespace tessera::cli
