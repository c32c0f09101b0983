#include "formats/weights/stacked_names.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

std::optional<std::int64_t> plain_number(std::string_view text) {
  const std::int64_t number = parse_number<std::int64_t>(text).value_or(-1);
  return number >= 0 && std::to_string(number) == text ? std::optional(number) : std::nullopt;
}

struct NumberSlice {
  std::int64_t first, end, step;

  std::int64_t count() const { return (end - first - 1) / step + 1; }
};

std::optional<NumberSlice> number_slice(std::string_view text) {
  if (std::ranges::count(text, ':') != 2) return std::nullopt;
  const std::size_t left = text.find(':'), right = text.rfind(':');
  const auto first = plain_number(text.substr(0, left));
  const auto end = plain_number(text.substr(left + 1, right - left - 1));
  const auto step = plain_number(text.substr(right + 1));
  if (!first || !end || !step || *first >= *end || *step == 0) return std::nullopt;
  return NumberSlice{*first, *end, *step};
}

/// A name around its first number. `before` ends with a dot, and `after` follows one.
struct NumberedName {
  std::string before;
  std::int64_t number;
  std::string after;
};

std::optional<NumberedName> cut_at_number(const std::string& name) {
  for (std::size_t start = 0, dot = name.find('.'); dot != std::string::npos;
       start = dot + 1, dot = name.find('.', start)) {
    if (const auto number = plain_number(std::string_view(name).substr(start, dot - start))) {
      return NumberedName{name.substr(0, start), *number, name.substr(dot + 1)};
    }
  }
  return std::nullopt;
}

/// The tensors under each number of one list, named without it.
using NumberedList = std::map<std::int64_t, std::vector<TensorStack>>;

bool same_tensors(const std::vector<TensorStack>& a, const std::vector<TensorStack>& b) {
  const auto traits = [](const TensorStack& stack) {
    return std::tie(stack.entry.name, stack.entry.dtype, stack.entry.stored_type, stack.entry.shape);
  };
  return std::ranges::equal(a, b, {}, traits, traits);
}

struct LayerCycle {
  std::int64_t period = 1, repeats = 1;
};

/// The cycle from `first` on that covers the most numbers; of two such, the shorter.
LayerCycle longest_cycle(const NumberedList& list, std::int64_t first) {
  std::int64_t available = 0;
  while (list.contains(first + available)) ++available;
  LayerCycle best;
  for (std::int64_t period = 1; 2 * period <= available && best.period * best.repeats < available; ++period) {
    std::int64_t covered = period;
    while (covered < available && same_tensors(list.at(first + covered), list.at(first + covered - period))) ++covered;
    const std::int64_t repeats = covered / period;
    if (repeats > 1 && period * repeats > best.period * best.repeats) best = {period, repeats};
  }
  return best;
}

void stack_list(const std::string& before, const NumberedList& list, std::vector<TensorStack>& stacks) {
  for (auto next = list.begin(); next != list.end();) {
    const std::int64_t first = next->first;
    const auto [period, repeats] = longest_cycle(list, first);
    const std::int64_t end = first + period * repeats;
    for (std::int64_t start = first; start < first + period; ++start) {
      for (std::size_t i = 0; i < list.at(start).size(); ++i) {
        TensorStack& stack = stacks.emplace_back(TensorStack{list.at(start)[i].entry, {}});
        stack.entry.name = fmt::format("{}{}:{}:{}.{}", before, start, end, period, stack.entry.name);
        stack.entry.shape.insert(0, repeats);
        for (std::int64_t number = start; number < end; number += period) {
          std::ranges::copy(list.at(number)[i].members, std::back_inserter(stack.members));
        }
      }
    }
    next = list.lower_bound(end);
  }
}

std::vector<TensorStack> stack_all(std::vector<TensorStack> tensors) {
  std::vector<TensorStack> stacks;
  std::map<std::string, NumberedList> lists;
  for (TensorStack& tensor : tensors) {
    const std::optional<NumberedName> cut = cut_at_number(tensor.entry.name);
    if (cut) tensor.entry.name = cut->after;
    (cut ? lists[cut->before][cut->number] : stacks).push_back(std::move(tensor));
  }
  for (auto& [before, list] : lists) {
    for (auto& [number, under] : list) under = stack_all(std::move(under));
    stack_list(before, list, stacks);
  }
  std::ranges::sort(stacks, {}, [](const TensorStack& stack) { return stack.members[0]; });
  return stacks;
}

}  // namespace

std::vector<TensorStack> each_alone(const std::vector<SafetensorsWriter::Entry>& entries) {
  std::vector<TensorStack> stacks;
  stacks.reserve(entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) stacks.push_back({entries[i], {i}});
  return stacks;
}

std::vector<TensorStack> stack_numbered(const std::vector<SafetensorsWriter::Entry>& entries) {
  return stack_all(each_alone(entries));
}

std::int64_t count_members(const TensorInfo& tensor, const std::string& origin) {
  std::int64_t members = 1;
  std::size_t dim = 0;
  for (std::size_t start = 0, dot = tensor.name.find('.'); dot != std::string::npos;
       start = dot + 1, dot = tensor.name.find('.', start)) {
    const std::string_view part = std::string_view(tensor.name).substr(start, dot - start);
    const std::optional<NumberSlice> slice = number_slice(part);
    if (!slice) continue;
    if (dim == tensor.shape.size() || tensor.shape[dim] != slice->count() || tensor.bytes == 0) {
      refuse(origin, "the tensor '{}' has the shape {}, which is not a stack of the {} numbers of {}", tensor.name,
             to_string(tensor.shape), slice->count(), part);
    }
    members *= tensor.shape[dim++];
  }
  return members;
}

Unstacked unstack(const TensorInfo& tensor) {
  Unstacked result{{""}, tensor.shape};
  std::size_t start = 0;
  for (std::size_t dot = tensor.name.find('.'); dot != std::string::npos;
       start = dot + 1, dot = tensor.name.find('.', start)) {
    const std::string part = tensor.name.substr(start, dot - start);
    const std::optional<NumberSlice> slice = number_slice(part);
    if (!slice) {
      for (std::string& name : result.names) name.append(part) += '.';
      continue;
    }
    result.shape.erase(0);
    std::vector<std::string> longer;
    for (const std::string& name : result.names) {
      for (std::int64_t i = 0; i < slice->count(); ++i) {
        longer.push_back(fmt::format("{}{}.", name, slice->first + i * slice->step));
      }
    }
    result.names = std::move(longer);
  }
  for (std::string& name : result.names) name += tensor.name.substr(start);
  return result;
}

std::string layer_of(const std::string& name) {
  const std::optional<NumberedName> cut = cut_at_number(name);
  return cut ? fmt::format("{}{}.", cut->before, cut->number) : "";
}

std::set<std::string> layers_of(const std::set<std::string>& names) {
  std::set<std::string> layers;
  for (const std::string& name : names) layers.insert(layer_of(name));
  layers.erase("");
  return layers;
}

}  // namespace tessera::detail
