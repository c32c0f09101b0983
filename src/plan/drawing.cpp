// Draws how a tensor lies on a mesh.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "plan/text_table.hpp"
#include "tensor/movement.hpp"
#include "tessera/plan/report.hpp"

namespace tessera {
namespace {

/// At most `most` items: the first few and the last, with `gap` between them.
template <class T>
std::vector<T> shortened(std::vector<T> items, std::size_t most, const T& gap) {
  if (items.size() <= most) return items;
  items[most - 2] = gap;
  items.erase(items.begin() + static_cast<std::ptrdiff_t>(most - 1), items.end() - 1);
  return items;
}

/// A shard's place in some dimensions: its number among their shards, and its ranges as text.
using ShardLabel = std::pair<int, std::string>;

ShardLabel label_of(const Mesh& mesh, int rank, const Layout& layout, const Box& box, const Names& dims) {
  std::string text;
  for (const Name& dim : dims) {
    const std::size_t i = layout.names().find(dim);
    text += fmt::format("{}{} {}:{}", text.empty() ? "" : ", ", to_string(dim), box.origin[i],
                        box.origin[i] + box.extents[i]);
  }
  return {mesh.index_in_group(rank, layout.axes_of_all(dims)), text.empty() ? "all" : text};
}

}  // namespace

std::string draw(const Mesh& mesh, const Layout& layout, const Shape& shape) {
  require_fit("draw", mesh, layout, shape);
  const Layout used = detail::effective(layout, mesh);
  Names down, across;
  for (const Name& dim : used.names()) {
    if (!used.axes_of(dim).empty()) down.push_back(dim);
  }
  if (down.size() > 1) across.push_back(down.back());
  down = down - across;

  std::map<ShardLabel, std::map<ShardLabel, std::vector<std::string>>> holders;
  for (int rank = 0; rank < mesh.size(); ++rank) {
    const Box box = shard_of(mesh, rank, used, shape);
    holders[label_of(mesh, rank, used, box, down)][label_of(mesh, rank, used, box, across)].push_back(
        std::to_string(rank));
  }

  const std::string gap = "...";
  detail::TextRow heading{""};
  for (const auto& [column, ranks] : holders.begin()->second) heading.push_back("| " + column.second);
  std::vector<detail::TextRow> rows{shortened(heading, 6, "| " + gap)};
  for (const auto& [row, cells] : holders) {
    detail::TextRow line{row.second};
    for (const auto& [column, ranks] : cells)
      line.push_back(fmt::format("| {}", fmt::join(shortened(ranks, 4, gap), " ")));
    rows.push_back(shortened(line, 6, "| " + gap));
  }
  const Axes others = mesh.axes_within_stage() - used.splitting();
  return fmt::format("the ranks that hold each part of {} as [{}]{}\n{}", to_string(sizes(shape)), to_string(used),
                     others.empty() ? "" : ", which is not split over " + to_string(others),
                     detail::text_table(shortened(rows, 10, {gap})));
}

}  // namespace tessera
