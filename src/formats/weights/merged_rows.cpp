#include "formats/weights/merged_rows.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "parameter/parameter_state.hpp"

namespace tessera::detail {

std::vector<float> on_first_rank(const AnyParameter& parameter) {
  const Matrices matrices(parameter);
  const RowRun all{0, 0, matrices.count * matrices.height};
  RowsOfRanks rows(parameter.rank(), std::vector<NamedParameter>{{parameter.name(), parameter}}, {});
  rows.prepare({.runs = {all}});
  if (!parameter.rank().is_first()) return {};
  Device& device = parameter.rank().device();
  return device.download<float>(widened_rows(device, rows.read(all), all.count, matrices.width));
}

void MergedRows::prepare(const PlannedTensor& tensor) {
  std::set<std::size_t> adapted;
  for (const RowRun& run : tensor.runs) {
    if (parameters_[run.parameter].parameter.state().adapter) adapted.insert(run.parameter);
  }
  std::erase_if(held_, [&](const auto& held) { return !adapted.contains(held.first); });
  if (adapted.empty()) return base_.prepare(tensor);
  base_.prepare({.runs = tensor.runs});  // As float32, so that the sum is rounded only once.
  for (const std::size_t index : adapted) {
    if (!held_.try_emplace(index).second) continue;
    const Adapter& adapter = parameters_[index].parameter.state().adapter.value();
    const std::vector<float> a = on_first_rank(adapter.a);
    std::vector<float> b = on_first_rank(adapter.b);
    if (!adapter.a.rank().is_first()) continue;
    for (float& value : b) value *= static_cast<float>(adapter.spec.scale());
    const Matrices of_a(adapter.a);
    held_[index] = {
        device_.upload<float>(a, {of_a.count, adapter.spec.rank, std::ssize(a) / of_a.count / adapter.spec.rank}),
        device_.upload<float>(b, {std::ssize(b) / adapter.spec.rank, adapter.spec.rank})};
  }
}

std::vector<WeightRows> MergedRows::read(const RowRun& run) const {
  const auto found = held_.find(run.parameter);
  if (found == held_.end()) return base_.read(run);
  const auto& [a, b] = found->second;
  const std::int64_t height = b.shape()[0] / a.shape()[0];
  const Array rows = widened_rows(device_, base_.read(run), run.count, a.shape()[2]);
  for (std::int64_t done = 0, count = 0; done < run.count; done += count) {
    const std::int64_t row = run.first + done;
    count = std::min(run.count - done, height - row % height);
    device_.run(kernels::Gemm{{b.view().slice(0, row, count)},
                              {a.view().at(row / height)},
                              rows.view().slice(0, done, count),
                              /*accumulate=*/true});
  }
  std::vector<WeightRows> merged(1, {DType::float32, run.count, std::vector<std::byte>(rows.bytes())});
  device_.read(rows, merged[0].elements);
  return merged;
}

}  // namespace tessera::detail
