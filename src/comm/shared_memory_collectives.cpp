#include "comm/shared_memory_collectives.hpp"

#include <fmt/format.h>

#include <numeric>
#include <vector>

#include "comm/row_map.hpp"

namespace tessera::detail {
namespace {

View flat(const Array& array) { return array.view({array.size()}); }

/// The width of the rows that an all-to-all maps, if it does.
std::optional<std::int64_t> row_width(const Exchange& side) {
  return side.rows ? std::optional(side.input.shape()[1]) : std::nullopt;
}

bool agree(const Exchange& a, const Exchange& b) {
  if (a.kind == Collective::send) return a.input.dtype() == b.output.dtype() && a.input.size() == b.output.size();
  if (a.kind != b.kind || a.reduction != b.reduction || a.group != b.group || a.input.dtype() != b.input.dtype()) {
    return false;
  }
  if (a.kind == Collective::all_reduce) return a.input.size() == b.input.size();
  if (a.kind != Collective::all_to_all) return a.input_counts == b.input_counts && a.output_counts == b.output_counts;
  if (row_width(a) != row_width(b)) return false;
  return a.input_counts[b.member] == b.output_counts[a.member] && b.input_counts[a.member] == a.output_counts[b.member];
}

}  // namespace

Array part(const Array& array, const std::vector<std::int64_t>& counts, std::size_t index) {
  const auto before = std::span(counts).first(index);
  return array.flat_part(std::accumulate(before.begin(), before.end(), std::int64_t{0}), counts[index]);
}

std::vector<Array> parts_of(const Array& array, const std::vector<std::int64_t>& counts) {
  std::vector<Array> parts;
  parts.reserve(counts.size());
  for (std::int64_t first = 0; const std::int64_t count : counts) {
    parts.push_back(array.flat_part(first, count));
    first += count;
  }
  return parts;
}

Array even_part(const Array& array, std::size_t parts, std::size_t index) {
  const auto boundary = [&](std::size_t i) { return static_cast<std::int64_t>(array.size() * i / parts); };
  return array.flat_part(boundary(index), boundary(index + 1) - boundary(index));
}

std::string find_disagreement(std::span<const Exchange> sides) {
  const std::size_t compared = sides[0].kind == Collective::all_to_all ? sides.size() : 1;
  for (std::size_t i = 0; i < compared; ++i) {
    for (const Exchange& other : sides.subspan(i + 1)) {
      if (agree(sides[i], other)) continue;
      const std::string first = sides[i].describe();
      return fmt::format("ranks disagree: rank {} is in {}, and rank {} in {}{}", sides[i].group[sides[i].member],
                         first, other.group[other.member], other.describe(),
                         first == other.describe() ? " with other counts" : "");
    }
  }
  return {};
}

void combine(Reduction reduction, std::span<const View> terms, const View& out, Device& device) {
  const auto op = reduction == Reduction::sum ? kernels::BinaryOp::add : kernels::BinaryOp::maximum;
  const Array wide =
      out.dtype == DType::bfloat16 && terms.size() > 2 ? device.empty(DType::float32, out.shape) : Array();
  View so_far = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    const View next = wide && i + 1 < terms.size() ? wide.view() : out;
    device.run(kernels::Binary{op, so_far, terms[i], next});
    so_far = next;
  }
}

void do_share(std::span<const Exchange> sides, std::size_t share, Device& device) {
  const Exchange& own = sides[share];
  if (own.rows) {
    for (const Exchange& side : sides) deliver_rows(side, own, device);
    return;
  }
  std::vector<View> terms;
  switch (own.kind) {
    case Collective::all_reduce: {
      const auto share_of = [&](const Array& array) { return even_part(array, sides.size(), share).view(); };
      for (const Exchange& side : sides) terms.push_back(share_of(side.input));
      const View result = share_of(own.output);
      combine(own.reduction, terms, result, device);
      for (const Exchange& side : sides) {
        if (&side != &own) device.run(kernels::Copy{result, share_of(side.output)});
      }
      break;
    }
    case Collective::reduce_scatter:
      for (const Exchange& side : sides) terms.push_back(part(side.input, side.input_counts, share).view());
      combine(own.reduction, terms, flat(own.output), device);
      break;
    case Collective::all_gather:
    case Collective::all_to_all:
      for (std::size_t from = 0; from < sides.size(); ++from) {
        const Exchange& side = sides[from];
        const bool whole = own.kind == Collective::all_gather;
        device.run(kernels::Copy{whole ? flat(side.input) : part(side.input, side.input_counts, share).view(),
                                 part(own.output, own.output_counts, from).view()});
      }
      break;
    case Collective::receive: device.run(kernels::Copy{flat(sides[0].input), flat(own.output)}); break;
    case Collective::send: break;
  }
}

}  // namespace tessera::detail
