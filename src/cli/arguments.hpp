#pragma once
// From the library's declarations to a command's options, and what happens to its words before they are parsed.

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "tessera/train/setting.hpp"

namespace tessera::cli {

/// Unlike CLI11's own ranges, this refuses NaN, says its limits in few words, keeps 010 from being read as octal,
/// and lets 1e4 be an integer.
CLI::Validator at_least(double least, double most = 1e15);

/// Turns "79.6GiB" or "80 GB" into bytes. Without `needs_unit`, a bare number is bytes too.
CLI::Validator byte_size(bool needs_unit);

/// Gives the command an option for each of the settings that it has none for yet. They must outlive the parsing.
void add_settings(CLI::App& command, const std::vector<AnySetting*>& settings);

struct Arguments {
  std::vector<std::string> words;
  std::string run_file;              ///< That of `--config`, if there is one.
  std::vector<std::string> notes{};  ///< One for each value that a later one replaces.
};

/// Refuses an unknown command or option with a suggestion, and adds those of the run file that `words` do not have.
/// Also refuses a second input of which the command would have to drop one.
Arguments complete_arguments(CLI::App& app, std::vector<std::string> words);

}  // namespace tessera::cli
