#include "data/sources.hpp"

#include <algorithm>
#include <cmath>

#include "data/byte_stream.hpp"
#include "data/data_folder.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {

std::string origin_of(const std::vector<std::filesystem::path>& files) {
  const std::string first = detail::input_name(files[0]);
  return files.size() == 1 ? first : fmt::format("{} and {} more", first, files.size() - 1);
}

std::vector<double> weights_of(const std::vector<DataSource>& sources) {
  if (sources.empty()) throw InputError("there is no data");
  std::vector<double> weights;
  for (const DataSource& source : sources) {
    if (source.files.empty()) throw InputError("a source of data has no files");
    if (source.weight.has_value() != sources[0].weight.has_value()) {
      refuse(origin_of((source.weight ? sources[0] : source).files),
             "has no weight, though another source has; give each one, as in FILE:1");
    }
    if (!source.weight) continue;
    if (!(*source.weight > 0) || std::isinf(*source.weight))
      refuse(origin_of(source.files), "its weight must be a positive number, not {}", *source.weight);
    weights.push_back(*source.weight);
  }
  return weights;
}

std::vector<std::vector<std::filesystem::path>> file_groups(const std::vector<DataSource>& sources) {
  std::vector<std::vector<std::filesystem::path>> groups;
  for (const DataSource& source : sources) {
    if (groups.empty() || source.weight) groups.emplace_back();
    std::ranges::copy(with_folders_listed(source.files), std::back_inserter(groups.back()));
  }
  return groups;
}

}  // namespace tessera::detail
