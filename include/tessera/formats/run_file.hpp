#pragma once
// A run file is a JSON object of a command's options, which `--config` names.

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace tessera {

/// How many values an option takes.
enum class Takes : std::uint8_t {
  nothing,      ///< It is a flag.
  one_value,    ///< A later one replaces it.
  many_values,  ///< A run file may give a list.
};

/// What reading a run file must know of an option.
struct KnownOption {
  Takes takes = Takes::nothing;     ///< Decides which JSON values it accepts.
  std::vector<std::string> rivals;  ///< Its own names, and those of the options that it excludes.
  bool takes_false = true;  ///< Otherwise a flag that is false counts as absent, as one that needs another must.
};

/// By name, such as "--lr".
using KnownOptions = std::map<std::string, KnownOption>;

/// The options of a run file as the words of a command line, without those that have a rival among `given`. An unknown
/// key or a value of the wrong kind is an `InputError` that names its line.
std::vector<std::string> read_run_file(const std::filesystem::path& file, const KnownOptions& known,
                                       const std::set<std::string>& given = {});

/// Throws `InputError` with a suggestion unless `name`, such as "--lr", is known.
void require_known_option(const std::string& name, const KnownOptions& known);

}  // namespace tessera
