#include <glob.h>

#include <algorithm>

#include "data/byte_stream.hpp"
#include "data/data_folder.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"
#include "tessera/data/token_data.hpp"

namespace tessera {

DataSource DataSource::parse(const std::string& text) {
  DataSource source;
  std::string pattern = text;
  if (const std::size_t colon = text.rfind(':'); colon != std::string::npos && !detail::entry_exists(text)) {
    source.weight = detail::parse_number<double>(text.substr(colon + 1));
    if (source.weight) pattern.resize(colon);
  }
  if (detail::is_folder(pattern)) {
    DataSource found = detail::source_in_folder(pattern);
    found.weight = source.weight;
    return found;
  }
  if (detail::entry_exists(pattern) || pattern.find_first_of("*?[") == std::string::npos) {
    source.files = {pattern};
    return source;
  }
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) == 0)
    source.files.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::erase_if(source.files, detail::is_folder);
  if (source.files.empty()) detail::refuse(pattern, "matches no file");
  std::ranges::sort(source.files);  // By bytes, so that the order does not follow the locale.
  return source;
}

bool DataSource::has_stream() const { return std::ranges::any_of(files, detail::is_stream); }

}  // namespace tessera
