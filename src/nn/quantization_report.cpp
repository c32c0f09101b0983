#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "nn/product_weights.hpp"
#include "parameter/parameter_state.hpp"
#include "tessera/nn/quantization.hpp"

namespace tessera {
namespace {

/// Paths that differ only in one number.
struct PathGroup {
  std::string before, after;
  std::vector<std::int64_t> numbers;
};

/// Joins `path` to the group that differs from it only in its first number between dots.
void add_path(std::vector<PathGroup>& groups, const std::string& path) {
  constexpr std::size_t most_digits = 9;
  for (std::size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    const std::size_t first = dot + 1, end = path.find_first_not_of("0123456789", first);
    if (end == first || end == std::string::npos || end - first > most_digits || path[end] != '.') continue;
    const PathGroup own{path.substr(0, first), path.substr(end)};
    auto group = std::ranges::find_if(
        groups, [&](const PathGroup& g) { return g.before == own.before && g.after == own.after; });
    if (group == groups.end()) group = groups.insert(group, own);
    return group->numbers.push_back(std::stoll(path.substr(first)));
  }
  groups.push_back({path});
}

/// Such as "{0-3,5}".
std::string spell_numbers(const std::vector<std::int64_t>& numbers) {
  if (numbers.size() <= 1) return fmt::format("{}", fmt::join(numbers, ""));
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return fmt::format("{{{}}}", fmt::join(runs, ","));
}

}  // namespace

std::vector<ProductReport> quantization_report(const ParameterList& parameters) {
  std::vector<ProductReport> report;
  for (const NamedParameter& entry : parameters) {
    if (!detail::is_product_weight(entry.parameter)) continue;
    const detail::ParameterState& state = entry.parameter.state();
    report.push_back({entry.path, entry.parameter.operation(), state.last_run.value_or(state.recipe),
                      state.codes() || state.has_codes_elsewhere});
  }
  return report;
}

std::string to_string(const std::vector<ProductReport>& report) {
  std::vector<std::pair<std::string, std::vector<PathGroup>>> paragraphs;
  for (const ProductReport& entry : report) {
    const std::string title = entry.recipe.quantizes() ? entry.recipe.name + ": " + describe(entry.recipe)
                              : entry.stored_as_codes  ? "weights as stored in fp8"
                                                       : "not quantized";
    auto paragraph = std::ranges::find_if(paragraphs, [&](const auto& known) { return known.first == title; });
    if (paragraph == paragraphs.end()) paragraph = paragraphs.insert(paragraph, {title, {}});
    add_path(paragraph->second, entry.path);
  }
  std::string text;
  for (const auto& [title, groups] : paragraphs) {
    text += title + '\n';
    for (const PathGroup& group : groups)
      text += fmt::format("  {}{}{}\n", group.before, spell_numbers(group.numbers), group.after);
  }
  return text;
}

}  // namespace tessera
