#include "train/run/delayed_ranges.hpp"

#include "tessera/quant/amax_history.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::detail {
namespace {

std::vector<float> ranges_in(const AmaxHistory& history) {
  const std::vector<float> rows = to_vector(history.values().value());
  std::vector<float> ranges(part_count);
  for (std::int64_t part = 0; part < part_count; ++part) ranges[part] = rows[part * std::ssize(rows) / part_count];
  return ranges;
}

}  // namespace

DelayedRanges delayed_ranges_of(const ParameterList& model) {
  DelayedRanges ranges;
  for (const NamedParameter& entry : model) {
    if (const auto& history = entry.parameter.amax_history()) ranges[entry.path] = ranges_in(*history);
  }
  return ranges;
}

DelayedRanges delayed_ranges_in(const Checkpoint& checkpoint, const std::string& group, const ParameterList& model) {
  std::map<std::string, AmaxHistory> histories;
  std::vector<NamedParameter> stored;
  for (const NamedParameter& entry : model) {
    const std::string name = "amax_history." + entry.path;
    if (checkpoint.contains(group, name))
      stored.push_back({name, histories.try_emplace(entry.path, entry.parameter.rank()).first->second.values()});
  }
  checkpoint.load(group, stored);
  DelayedRanges ranges;
  for (const auto& [path, history] : histories) ranges[path] = ranges_in(history);
  return ranges;
}

bool restore_delayed_ranges(const ParameterList& model, const DelayedRanges& ranges) {
  bool complete = true;
  for (const NamedParameter& entry : model) {
    if (!entry.parameter.amax_history()) continue;
    const auto found = ranges.find(entry.path);
    if (found == ranges.end() || std::ssize(found->second) != part_count) {
      complete = false;
      continue;
    }
    const AnyParameter& state = entry.parameter.amax_history()->values();
    const std::int64_t width = state.shape()[1].size;
    std::vector<float> rows(part_count * width);
    // The range also stands as the newest step, so that further training does not forget it at once.
    for (std::int64_t part = 0; part < part_count; ++part)
      rows[part * width] = rows[part * width + 1] = found->second[part];
    state.assign(distribute(state.rank(), state.layout(), state.shape(), rows));
  }
  return complete;
}

}  // namespace tessera::detail
