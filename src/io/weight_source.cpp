#include "io/weight_source.hpp"

#include <algorithm>
#include <span>

#include "quant/parameter_state.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

Dims saved_shape(const AnyParameter& parameter) {
  return parameter.options().saved_shape.value_or(sizes(parameter.shape()));
}

/// Where "up_proj.weight" starts in "mlp.experts.up_proj.weight".
std::size_t projection_start(const std::string& path) {
  const std::size_t leaf = path.rfind('.');
  if (leaf == std::string::npos || leaf == 0) {
    refuse(path, "the weights of experts need a path such as 'experts.up_proj.weight'");
  }
  const std::size_t dot = path.rfind('.', leaf - 1);
  return dot == std::string::npos ? 0 : dot + 1;
}

/// The tensor that holds all of the parameter's experts, if the folder has one.
std::optional<std::string> find_stacked(const WeightFolder& folder, const std::string& path,
                                        const AnyParameter& parameter) {
  const std::optional<ExpertStorage>& experts = parameter.options().experts;
  if (!experts) return std::nullopt;
  const std::string name = path.substr(0, projection_start(path)) + experts->stacked_name;
  return folder.contains(name) ? std::optional(name) : std::nullopt;
}

DType checked_type(const WeightFolder& folder, const std::string& name, const Dims& shape) {
  const SafetensorsFile& file = folder.file_of(name);
  const TensorInfo& tensor = file.at(name);
  if (!tensor.dtype || !is_weight_type(*tensor.dtype)) {
    refuse(file.path(), "the tensor '{}' is {}, and weights are read from F32, F16 or BF16", name, tensor.stored_type);
  }
  if (tensor.shape != shape) {
    refuse(file.path(), "the tensor '{}' has the shape {}, and the model's config calls for {}", name,
           to_string(tensor.shape), to_string(shape));
  }
  return *tensor.dtype;
}

DType common_type(const WeightFolder& folder, const SavedTensors& tensors) {
  const DType first = checked_type(folder, tensors.names[0], tensors.shape);
  for (const std::string& name : std::span(tensors.names).subspan(1)) {
    const DType dtype = checked_type(folder, name, tensors.shape);
    if (dtype == first) continue;
    refuse(folder.file_of(name).path(),
           "the tensor '{}' is {} and '{}' is {}, but a layer's experts must have one type", name, to_string(dtype),
           tensors.names[0], to_string(first));
  }
  return first;
}

}  // namespace

bool is_weight_type(DType dtype) {
  return dtype == DType::float32 || dtype == DType::bfloat16 || dtype == DType::float16;
}

SavedTensors saved_tensors(const std::string& path, const AnyParameter& parameter) {
  const Dims shape = saved_shape(parameter);
  if (!parameter.options().experts) return {{path}, shape};
  SavedTensors tensors;
  for (std::size_t dim = 1; dim < shape.size(); ++dim) tensors.shape.push_back(shape[dim]);
  const std::size_t start = projection_start(path);
  for (std::int64_t expert = 0; expert < shape[0]; ++expert) {
    tensors.names.push_back(fmt::format("{}{}.{}", path.substr(0, start), expert, path.substr(start)));
  }
  return tensors;
}

WeightSource::WeightSource(const WeightFolder& folder, const std::string& path, const AnyParameter& parameter)
    : folder_(folder), shape_(sizes(parameter.shape())) {
  const std::optional<ExpertStorage>& experts = parameter.options().experts;
  SavedTensors tensors;
  if (const auto stacked = find_stacked(folder, path, parameter); experts && stacked) {
    tensors = {{*stacked}, saved_shape(parameter)};
    tensors.shape[1] *= experts->parts;
    first_row_ = shape_[1] * experts->part;
    shape_[1] *= experts->parts;
  } else {
    tensors = saved_tensors(path, parameter);
    if (experts) shape_[0] = 1;
  }
  dtype_ = common_type(folder, tensors);
  names_ = std::move(tensors.names);
}

std::vector<std::byte> WeightSource::read(const Box& box) const {
  std::vector<std::byte> bytes(element_count(box.extents) * size_of(dtype_));
  Box part = box;
  if (names_.size() == 1) {
    if (first_row_ > 0) part.origin[1] += first_row_;
    folder_.file_of(names_[0]).read(names_[0], shape_, part, bytes);
    return bytes;
  }
  part.origin[0] = 0;
  part.extents[0] = 1;
  const std::size_t part_bytes = element_count(part.extents) * size_of(dtype_);
  for (std::int64_t i = 0; i < box.extents[0]; ++i) {
    const std::string& name = names_[box.origin[0] + i];
    folder_.file_of(name).read(name, shape_, part, std::span(bytes).subspan(i * part_bytes, part_bytes));
  }
  return bytes;
}

WeightSource find_source(const WeightFolder& folder, const NamedParameter& entry,
                         std::unordered_set<std::string>& used) {
  std::vector<std::string> paths{entry.path};
  paths.insert(paths.end(), entry.aliases.begin(), entry.aliases.end());
  std::erase_if(paths, [&](const std::string& path) {
    return !find_stacked(folder, path, entry.parameter) &&
           !folder.contains(saved_tensors(path, entry.parameter).names[0]);
  });
  WeightSource source(folder, paths.empty() ? entry.path : paths[0], entry.parameter);
  used.insert(source.names().begin(), source.names().end());
  const Box box = entry.parameter.state().master_form().box();
  for (std::size_t i = 1; i < paths.size(); ++i) {
    const WeightSource other(folder, paths[i], entry.parameter);
    used.insert(other.names().begin(), other.names().end());
    if (other.dtype() == source.dtype() && other.read(box) == source.read(box)) continue;
    refuse(folder.file_of(other.names()[0]).path(),
           "the tensors '{}' and '{}' differ, but the model ties them. If they are not meant to be tied, set "
           "tie_word_embeddings to false.",
           source.names()[0], other.names()[0]);
  }
  return source;
}

}  // namespace tessera::detail
