#pragma once
// The names of the layer-stacked layout. A part such as "0:48:4", which reads as Python's slices do, stands for the
// numbers that a leading dimension of the tensor runs through.

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "tessera/formats/safetensors.hpp"

namespace tessera::detail {

/// One tensor that holds others end to end.
struct TensorStack {
  SafetensorsWriter::Entry entry;
  std::vector<std::size_t> members;
};

/// A stack of one for each tensor.
std::vector<TensorStack> each_alone(const std::vector<SafetensorsWriter::Entry>& entries);

/// Stacks tensors whose names differ only in their numbers, as far as all the tensors under those numbers are alike.
/// Layers that repeat in a cycle get stacks for each place in it. The stacks are in the order of their first members.
std::vector<TensorStack> stack_numbered(const std::vector<SafetensorsWriter::Entry>& entries);

/// The tensors that a stored one holds.
struct Unstacked {
  std::vector<std::string> names;
  Dims shape;
};

/// How many tensors a stored one holds. Throws `InputError` if its name and its shape disagree.
std::int64_t count_members(const TensorInfo& tensor, const std::string& origin);

/// The members of a stack that `count_members` has accepted, or else the tensor itself.
Unstacked unstack(const TensorInfo& tensor);

/// A name up to and with its first number, such as "model.layers.3."; empty if it has none.
std::string layer_of(const std::string& name);
/// The layers that these names belong to.
std::set<std::string> layers_of(const std::set<std::string>& names);

}  // namespace tessera::detail
