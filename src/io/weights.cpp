#include "tessera/io/weights.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <span>

#include "quant/parameter_state.hpp"
#include "tensor/local.hpp"
#include "tessera/io/weight_folder.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera {
namespace {

bool is_weight_type(DType dtype) {
  return dtype == DType::float32 || dtype == DType::bfloat16 || dtype == DType::float16;
}

Dims saved_shape(const AnyParameter& parameter) {
  return parameter.options().saved_shape.value_or(sizes(parameter.shape()));
}

/// A tensor in a file, checked against the parameter that it is to fill.
struct Source {
  const SafetensorsFile* file;
  std::string name;
  DType dtype;

  std::vector<std::byte> read_part(const detail::Form& form) const {
    const Box box = form.box();
    std::vector<std::byte> bytes(element_count(box.extents) * size_of(dtype));
    file->read(name, sizes(form.shape), box, bytes);
    return bytes;
  }
};

Source checked_source(const WeightFolder& folder, const std::string& name, const AnyParameter& parameter) {
  const SafetensorsFile& file = folder.file_of(name);
  const TensorInfo& tensor = file.at(name);
  if (!tensor.dtype || !is_weight_type(*tensor.dtype)) {
    throw InputError(fmt::format("{}: the tensor '{}' is {}, and weights are read from F32, F16 or BF16",
                                 file.path().string(), name, tensor.stored_type));
  }
  if (tensor.shape != saved_shape(parameter)) {
    throw InputError(fmt::format("{}: the tensor '{}' has the shape {}, and the model's config calls for {}",
                                 file.path().string(), name, to_string(tensor.shape),
                                 to_string(saved_shape(parameter))));
  }
  return {&file, name, *tensor.dtype};
}

/// A tied parameter may be stored under any of its names, but where it has several they must agree.
Source find_source(const WeightFolder& folder, const NamedParameter& entry) {
  std::vector<std::string> names{entry.path};
  names.insert(names.end(), entry.aliases.begin(), entry.aliases.end());
  std::erase_if(names, [&folder](const std::string& name) { return !folder.contains(name); });
  Source source = checked_source(folder, names.empty() ? entry.path : names[0], entry.parameter);
  const detail::Form& form = entry.parameter.state().master_form();
  for (std::size_t i = 1; i < names.size(); ++i) {
    const Source other = checked_source(folder, names[i], entry.parameter);
    if (other.dtype == source.dtype && other.read_part(form) == source.read_part(form)) continue;
    throw InputError(
        fmt::format("{}: the tensors '{}' and '{}' differ, but the model ties them. If they are not meant to "
                    "be tied, set tie_word_embeddings to false.",
                    other.file->path().string(), source.name, other.name));
  }
  return source;
}

/// A weight above 65504 becomes infinite in float16, which would make every output NaN.
void require_within_float16(std::span<const std::byte> bytes, const std::string& name) {
  for (std::size_t i = 0; i < bytes.size(); i += 2) {
    if (bytes[i] != std::byte{0} || (bytes[i + 1] & std::byte{0x7F}) != std::byte{0x7C}) continue;
    throw InputError(fmt::format("'{}' has a weight that is too large for float16; save it as bfloat16", name));
  }
}

}  // namespace

std::vector<std::string> load_weights(const ParameterList& parameters, const std::filesystem::path& folder) {
  const WeightFolder files(folder);
  std::vector<Source> sources;
  std::vector<std::string> unused = files.names();
  for (const NamedParameter& entry : parameters) {
    sources.push_back(find_source(files, entry));
    std::erase(unused, entry.path);
    for (const std::string& alias : entry.aliases) std::erase(unused, alias);
  }
  auto source = sources.begin();
  for (const NamedParameter& entry : parameters) {
    detail::ParameterState& state = entry.parameter.state();
    const detail::Form form = state.master_form();
    const Array stored = form.empty(source->dtype);
    form.device().write(source->read_part(form), stored);
    state.set_master({form, stored.dtype() == DType::float16 ? form.device().convert(stored, DType::float32) : stored});
    ++source;
  }
  return unused;
}

void save_weights(const ParameterList& parameters, const std::filesystem::path& folder, const SaveOptions& options) {
  if (!is_weight_type(options.dtype)) {
    throw InputError(
        fmt::format("weights are saved as float32, bfloat16 or float16, not as {}", to_string(options.dtype)));
  }
  if (parameters.size() == 0) throw InputError("save_weights: there are no parameters");
  Rank& rank = parameters.begin()->parameter.rank();
  std::vector<SafetensorsWriter::Entry> entries;
  for (const NamedParameter& entry : parameters)
    entries.push_back({entry.path, options.dtype, saved_shape(entry.parameter)});

  std::optional<WeightFolderWriter> writer;
  if (rank.is_first()) writer.emplace(folder, entries, options.max_file_bytes);
  std::vector<std::byte> bytes;
  for (const NamedParameter& entry : parameters) {
    const Array whole = detail::gather(detail::converted(entry.parameter.state().master(), options.dtype));
    if (!writer) continue;
    bytes.resize(whole.bytes());
    rank.device().read(whole, bytes);
    if (options.dtype == DType::float16) require_within_float16(bytes, entry.path);
    writer->append(bytes);
  }
  if (writer) writer->commit();
  rank.barrier();
}

}  // namespace tessera
