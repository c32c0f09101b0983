#include "formats/weights/row_sources.hpp"

#include <algorithm>
#include <set>

#include "comm/stage_messages.hpp"
#include "formats/weights/stored_codes.hpp"
#include "parameter/parameter_state.hpp"
#include "tensor/local.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::detail {
namespace {

/// Whether the codes' matrices are the files', so that each row of those has one row of scales.
bool tiled_as_in_files(const Codes& codes, const Matrices& matrices) {
  const Tiling& tiling = codes.tiling;
  return is_storable(codes) && tiling.batch.size() == matrices.first_row_dim &&
         tiling.batch.size() + tiling.rows.size() == matrices.first_column_dim;
}

}  // namespace

Array widened_rows(Device& device, const std::vector<WeightRows>& parts, std::int64_t count, std::int64_t width) {
  Array wide = device.empty(DType::float32, {count, width});
  std::int64_t row = 0;
  for (const WeightRows& part : parts) {
    const Array stored = device.empty(part.dtype, {part.count, width});
    device.write(part.elements, stored);
    const View out = wide.view().slice(0, row, part.count);
    row += part.count;
    if (part.scales.empty()) {
      device.run(kernels::Copy{stored.view(), out});
      continue;
    }
    const ScaleBlock block{1, part.block_columns};
    const Array scales = device.upload<float>(part.scales, block.grid(part.count, width));
    device.run(kernels::Dequantize{{stored.view(), scales.view(), block}, std::nullopt, out});
  }
  return wide;
}

RowsOfRanks::Gathered RowsOfRanks::gathered(const NamedParameter& entry, DType wanted) const {
  AnyParameter parameter = entry.parameter;
  if (fill_) {
    const Layout layout = &rank_ == &parameter.rank() ? parameter.layout() : Layout(parameter.layout().names());
    parameter = AnyParameter(rank_, layout, parameter.shape(), parameter.options());
    fill_(std::vector<NamedParameter>{{entry.path, parameter}});
  }
  // Only the first rank writes, so another pipeline stage sends it what it has gathered.
  Rank& rank = parameter.rank();
  const int holder = parameter.state().stages()[0];
  Gathered whole = rank.stage() == holder ? gathered_in_stage(parameter, wanted) : Gathered{Matrices(parameter), {}};
  if (holder == 0 || rank.mesh().index_in_group(rank.index(), rank.mesh().axes_within_stage()) != 0) return whole;
  if (rank.stage() == holder) {
    std::string note(reinterpret_cast<const char*>(&whole.block), sizeof whole.block);
    note.append(reinterpret_cast<const char*>(whole.scales.data()), whole.scales.size() * sizeof(float));
    send_parcel(rank, {note, whole.elements}, 0);
  } else if (rank.is_first()) {
    const StageParcel parcel = receive_parcel(rank, holder);
    whole.elements = parcel.array;
    whole.scales.resize((parcel.note.size() - sizeof whole.block) / sizeof(float));
    parcel.note.copy(reinterpret_cast<char*>(&whole.block), sizeof whole.block);
    parcel.note.copy(reinterpret_cast<char*>(whole.scales.data()), std::string::npos, sizeof whole.block);
  }
  return whole;
}

RowsOfRanks::Gathered RowsOfRanks::gathered_in_stage(const AnyParameter& parameter, DType wanted) {
  const Matrices matrices(parameter);
  if (const auto& codes = parameter.state().codes(); codes && tiled_as_in_files(*codes, matrices)) {
    return {matrices, gather(codes->values), codes->tiling.block,
            parameter.rank().device().download<float>(gather(codes->scales))};
  }
  const Value master = parameter.state().master();
  // Narrowing comes before gathering, so that less is sent.
  const bool narrows = wanted == DType::bfloat16 && parameter.rank().mesh().size() > 1;
  return {matrices, gather(narrows ? converted(master, wanted) : master)};
}

void RowsOfRanks::prepare(const PlannedTensor& tensor) {
  std::set<std::size_t> wanted;
  for (const RowRun& run : tensor.runs) wanted.insert(run.parameter);
  const DType dtype = tensor.entry.dtype;
  std::erase_if(held_, [&](const auto& held) { return dtype != held_for_ || !wanted.contains(held.first); });
  held_for_ = dtype;
  for (const std::size_t index : wanted) {
    if (held_.contains(index)) continue;
    held_.emplace(index, gathered(*(parameters_.begin() + std::ptrdiff_t(index)), dtype));
    if (rank_.mesh().stages() > 1) rank_.barrier();  // Later stages would pile up what they send.
  }
}

std::vector<WeightRows> RowsOfRanks::read(const RowRun& run) const {
  const auto& [matrices, elements, block, scales] = held_.at(run.parameter);
  const Array part = elements.flat_part(run.first * matrices.width, run.count * matrices.width);
  std::vector<WeightRows> parts(1);
  WeightRows& rows = parts[0] = {part.dtype(), run.count, std::vector<std::byte>(part.bytes()), block.columns};
  rank_.device().read(part, rows.elements);
  if (scales.empty()) return parts;
  const ScaleTensor grid{.block = block, .height = matrices.height, .width = matrices.width};
  const std::int64_t across = grid.grid()[1];
  for (std::int64_t row = run.first; row < run.first + run.count; ++row) {
    std::copy_n(scales.begin() + grid.grid_row(row) * across, across, std::back_inserter(rows.scales));
  }
  return parts;
}

}  // namespace tessera::detail
