#include "comm/mpi/row_messages.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>

#include "comm/row_map.hpp"

namespace tessera::detail::mpi {
namespace {

/// How many rows each of the messages from `sender` to `member` has. None is empty.
std::vector<std::int64_t> message_rows(const Exchange& sender, int member) {
  if (sender.input_counts[member] == 0) return {};
  const std::vector<std::int64_t>& runs = sender.rows.value().runs;
  if (runs.empty()) return {sender.input_counts[member] / sender.input.shape()[1]};
  const std::size_t each = runs.size() / sender.group.size();
  std::vector<std::int64_t> rows;
  std::ranges::remove_copy(std::span(runs).subspan(member * each, each), std::back_inserter(rows), 0);
  return rows;
}

/// The first row of a member's part.
std::int64_t first_row_of(int member, const std::vector<std::int64_t>& counts, std::int64_t width) {
  return std::accumulate(counts.begin(), counts.begin() + member, std::int64_t{0}) / std::max<std::int64_t>(width, 1);
}

/// The rows of `matrix` that entries `first` to `first + count` of `index` name, if those are consecutive.
std::optional<Array> in_one_piece(const Array& matrix, const Array& index, std::int64_t first, std::int64_t count) {
  if (index) {
    const std::span rows(index.data<std::int32_t>() + first, count);
    const auto breaks = [](std::int32_t row, std::int32_t next) { return next != row + 1; };
    if (rows[0] < 0 || std::ranges::adjacent_find(rows, breaks) != rows.end()) return std::nullopt;
    first = rows[0];
  }
  return matrix.flat_part(first * matrix.shape()[1], count * matrix.shape()[1]);
}

}  // namespace

std::vector<Array> outgoing_rows(const Exchange& own, int member, Device& device) {
  const RowMap& map = own.rows.value();
  const bool as_they_are = map.divisor == 1 && !map.weights;
  std::vector<Array> messages;
  std::int64_t first = first_row_of(member, own.input_counts, own.input.shape()[1]);
  for (const std::int64_t count : message_rows(own, member)) {
    const std::optional<Array> piece = as_they_are ? in_one_piece(own.input, map.index, first, count) : std::nullopt;
    messages.push_back(
        piece ? *piece : mapped_rows(own.input, {map.index.flat_part(first, count), map.divisor, map.weights}, device));
    first += count;
  }
  return messages;
}

std::vector<Array> IncomingRows::expect(const Exchange& sender, const Exchange& own, Device& device) {
  const Array& places = own.rows.value().places;
  const std::int64_t width = own.output.shape()[1];
  std::vector<Array> messages;
  std::int64_t first = first_row_of(sender.member, own.output_counts, width);
  for (const std::int64_t count : message_rows(sender, own.member)) {
    const std::optional<Array> piece = in_one_piece(own.output, places, first, count);
    if (!piece) buffered_.push_back({device.empty(own.output.dtype(), {count, width}), places.flat_part(first, count)});
    messages.push_back(piece ? *piece : buffered_.back().rows);
    first += count;
  }
  return messages;
}

void IncomingRows::place(const Exchange& own, Device& device) {
  for (const auto& [rows, places] : buffered_)
    device.run(kernels::GatherRows{.from = rows.view(), .out = own.output.view(), .places = places.view()});
  buffered_.clear();
}

}  // namespace tessera::detail::mpi
