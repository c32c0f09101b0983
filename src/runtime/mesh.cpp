#include "tessera/runtime/mesh.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/parse_number.hpp"
#include "tessera/runtime/error.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera {
namespace {

constexpr int most_ranks = 1 << 20;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

bool is_built_in(const Name& axis) { return Mesh::standard_axes.contains(axis) || axis == Mesh::stage_axis; }

Mesh::Axis parse_axis(std::string_view item) {
  const std::size_t equals = item.find('=');
  const std::string_view name = trimmed(item.substr(0, equals));
  const std::string_view number = equals == std::string_view::npos ? "" : trimmed(item.substr(equals + 1));
  const std::optional<int> size = detail::parse_number<int>(number);
  if (!size) {
    throw InputError(fmt::format("mesh: '{}' is not of the form axis=size, as in data=2,tensor=4", item));
  }
  std::vector<std::string> known{to_string(Mesh::stage_axis)};
  for (const Name& axis : Mesh::standard_axes) known.push_back(to_string(axis));
  if (std::ranges::find(known, name) == known.end()) {
    throw InputError(fmt::format("mesh: there is no axis '{}', only stage, data, fsdp, context, expert and tensor{}",
                                 name, did_you_mean(name, known)));
  }
  return {name, *size};
}

}  // namespace

Mesh::Mesh(const std::vector<Axis>& axes) {
  for (const Axis& axis : axes) {
    const std::string name = to_string(axis.name);
    if (axis.size < 1) throw InputError(fmt::format("mesh: the size of '{}' is {}, not 1 or more", name, axis.size));
    if (std::ranges::count(axes, axis.name, &Axis::name) > 1) {
      throw InputError(fmt::format("mesh: '{}' is given twice", name));
    }
    if (axis.size > most_ranks / size_) throw InputError(fmt::format("mesh: there are over {} ranks", most_ranks));
    size_ *= axis.size;
    if (axis.name == stage_axis) stages_ = axis.size;
    if (axis.size > 1 || !is_built_in(axis.name)) axes_.push_back(axis);
  }
  if (axes_.size() > Axes::capacity) throw InputError(fmt::format("mesh: there are over {} axes", Axes::capacity));
  std::ranges::stable_sort(axes_, {}, [](const Axis& axis) {
    return standard_axes.contains(axis.name) ? 1 + standard_axes.find(axis.name) : 0;
  });
  for (const Axis& axis : axes_) {
    if (axis.size > 1) active_.push_back(axis.name);
  }
}

Mesh Mesh::parse(std::string_view text) {
  std::vector<Axis> axes;
  while (!trimmed(text).empty()) {
    const std::size_t comma = std::min(text.find(','), text.size());
    axes.push_back(parse_axis(text.substr(0, comma)));
    text.remove_prefix(std::min(comma + 1, text.size()));
  }
  return Mesh(axes);
}

bool Mesh::has(const Name& axis) const { return is_built_in(axis) || std::ranges::count(axes_, axis, &Axis::name) > 0; }

int Mesh::size(const Name& axis) const {
  if (const auto found = std::ranges::find(axes_, axis, &Axis::name); found != axes_.end()) return found->size;
  if (is_built_in(axis)) return 1;
  throw InputError(fmt::format("unknown_axis: the mesh {} has no axis '{}'", to_string(*this), to_string(axis)));
}

int Mesh::size_of(const Axes& axes) const {
  int product = 1;
  for (const Name& axis : axes) product *= size(axis);
  return product;
}

Mesh Mesh::with_size(const Name& axis, int size) const {
  std::vector<Axis> axes = axes_;
  if (const auto found = std::ranges::find(axes, axis, &Axis::name); found != axes.end()) {
    found->size = size;
  } else {
    axes.push_back({axis, size});
  }
  return Mesh(axes);
}

int Mesh::stride(const Name& axis) const {
  int product = 1;
  for (auto minor = axes_.rbegin(); minor != axes_.rend() && minor->name != axis; ++minor) product *= minor->size;
  return product;
}

int Mesh::coordinate(int rank, const Name& axis) const { return rank / stride(axis) % size(axis); }

int Mesh::index_in_group(int rank, const Axes& axes) const {
  int index = 0;
  for (const Name& axis : axes) index = index * size(axis) + coordinate(rank, axis);
  return index;
}

std::vector<int> Mesh::group(int rank, const Axes& axes) const {
  std::vector<int> ranks{rank};
  for (const Name& axis : axes) {
    const int count = size(axis);
    const int step = stride(axis);
    const int own = coordinate(rank, axis);
    std::vector<int> wider;
    wider.reserve(ranks.size() * count);
    for (const int member : ranks) {
      for (int i = 0; i < count; ++i) wider.push_back(member + (i - own) * step);
    }
    ranks = std::move(wider);
  }
  return ranks;
}

std::string to_string(const Mesh& mesh) {
  std::string text;
  for (const Name& axis : mesh.active_axes()) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", to_string(axis), mesh.size(axis));
  }
  return text.empty() ? "data=1" : text;
}

}  // namespace tessera
