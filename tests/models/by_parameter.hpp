#pragma once
// Files split experts and fuse a delta net's tensors. Loading other values in the weights' place undoes both.

#include <map>
#include <span>
#include <string>
#include <vector>

#include "golden_case.hpp"
#include "support/scratch_folder.hpp"

namespace tessera::test {

using Tensors = std::map<std::string, std::vector<float>>;

/// The tensor `name` of `file` with `size` elements. If it has fewer, each stands for a row. If it is absent, as the
/// gradient of a router's bias is, that gives zeros.
inline std::vector<float> read_rows(const SafetensorsFile& file, const std::string& name, std::size_t size) {
  std::vector<float> values(size);
  if (file.find(name) == nullptr) return values;
  const std::vector<float> stored = read_floats(file, name);
  for (std::size_t i = 0; i < size; ++i) values[i] = stored[i / (size / stored.size())];
  return values;
}

/// The tensors of `file` that are named `prefix` and then like a case's weights, by the path of each trainable
/// parameter.
inline Tensors by_parameter(const GoldenCase& golden, const SafetensorsFile& file, const std::string& prefix) {
  const WeightFolder stored(golden.folder);
  std::vector<SafetensorsWriter::Entry> entries;
  for (const std::string& name : stored.names())
    entries.push_back({name, DType::float32, stored.file_of(name).at(name).shape});
  const ScratchFolder folder;
  SafetensorsWriter writer(folder / "model.safetensors", entries);
  for (const auto& entry : entries) {
    const std::vector<float> values = read_rows(file, prefix + entry.name, element_count(entry.shape));
    writer.append(std::as_bytes(std::span(values)));
  }
  writer.commit();
  golden.config.write(folder.path());

  Rank rank;
  const auto model = load_model(rank, folder.path());
  Tensors found;
  for (const NamedParameter& entry : ParameterList(*model)) {
    if (entry.parameter.trainable()) found[entry.path] = to_vector(entry.parameter.value());
  }
  return found;
}

}  // namespace tessera::test
