#include "comm/row_map.hpp"

#include <numeric>
#include <optional>

namespace tessera::detail {
namespace {

std::optional<View> flat_if_present(const Array& array) {
  return array ? std::optional(array.view({array.size()})) : std::nullopt;
}

/// Narrows a copy to one member's rows: by cutting the index of `matrix` if it has one, and else the matrix.
void keep_rows_of(int member, const std::vector<std::int64_t>& counts, View& matrix, std::optional<View>& index) {
  const std::int64_t width = matrix.shape[1];
  const std::int64_t before = std::accumulate(counts.begin(), counts.begin() + member, std::int64_t{0});
  View& cut = index ? *index : matrix;
  cut = cut.slice(0, before / width, counts[member] / width);
}

kernels::GatherRows copy_between(const Array& input, const RowMap& sent, const Array& output, const RowMap& received) {
  return {input.view(), flat_if_present(sent.index),     flat_if_present(sent.weights), output.view(),
          sent.divisor, flat_if_present(received.places)};
}

}  // namespace

Array mapped_rows(const Array& input, const RowMap& map, Device& device) {
  if (!map.index && !map.places) return input;
  Array output = device.empty(input.dtype(), {map.index ? map.index.size() : input.shape()[0], input.shape()[1]});
  device.run(copy_between(input, map, output, map));
  return output;
}

void deliver_rows(const Exchange& sender, const Exchange& receiver, Device& device) {
  if (sender.input_counts[receiver.member] == 0) return;
  kernels::GatherRows copy = copy_between(sender.input, sender.rows.value(), receiver.output, receiver.rows.value());
  keep_rows_of(receiver.member, sender.input_counts, copy.from, copy.index);
  keep_rows_of(sender.member, receiver.output_counts, copy.out, copy.places);
  device.run(copy);
}

}  // namespace tessera::detail
