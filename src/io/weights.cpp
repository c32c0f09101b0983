#include "tessera/io/weights.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <span>
#include <unordered_set>

#include "io/weight_source.hpp"
#include "quant/parameter_state.hpp"
#include "tensor/local.hpp"
#include "tessera/io/weight_folder.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera {
namespace {

/// State, such as a router's bias, moves in steps that a narrower type would lose.
bool stays_float32(const NamedParameter& entry) { return entry.parameter.options().kind == ParameterKind::state; }

/// A weight above 65504 becomes infinite in float16, which would make every output NaN.
void require_within_float16(std::span<const std::byte> bytes, const std::string& name) {
  for (std::size_t i = 0; i < bytes.size(); i += 2) {
    if (bytes[i] != std::byte{0} || (bytes[i + 1] & std::byte{0x7F}) != std::byte{0x7C}) continue;
    throw InputError(fmt::format("'{}' has a weight that is too large for float16; save it as bfloat16", name));
  }
}

/// A name up to and with its first number, such as "model.layers.3."; empty if it has none.
std::string layer_of(const std::string& name) {
  for (std::size_t start = 0, dot = name.find('.'); dot != std::string::npos;
       start = dot + 1, dot = name.find('.', start)) {
    if (dot > start && name.find_first_not_of("0123456789", start) == dot) return name.substr(0, dot + 1);
  }
  return "";
}

/// Leaving out whole layers is a choice. Leaving out a bias or a norm of a layer would compute another model unasked.
void require_whole_layers(const WeightFolder& files, const std::vector<std::string>& unused,
                          const std::unordered_set<std::string>& used) {
  std::unordered_set<std::string> layers;
  for (const std::string& name : used) layers.insert(layer_of(name));
  layers.erase("");
  for (const std::string& name : unused) {
    if (!layers.contains(layer_of(name)) || name.ends_with(".inv_freq")) continue;
    throw InputError(
        fmt::format("{}: the tensor '{}' belongs to a layer of the model, but the config gives it no place",
                    files.file_of(name).path().string(), name));
  }
}

}  // namespace

std::vector<std::string> load_weights(const ParameterList& parameters, const std::filesystem::path& folder) {
  const WeightFolder files(folder);
  std::vector<detail::WeightSource> sources;
  std::unordered_set<std::string> used;
  for (const NamedParameter& entry : parameters) sources.push_back(detail::find_source(files, entry, used));
  std::vector<std::string> unused = files.names();
  std::erase_if(unused, [&used](const std::string& name) { return used.contains(name); });
  require_whole_layers(files, unused, used);
  auto source = sources.begin();
  for (const NamedParameter& entry : parameters) {
    detail::ParameterState& state = entry.parameter.state();
    const detail::Form form = state.master_form();
    const Array stored = form.empty(source->dtype());
    form.device().write(source->read(form.box()), stored);
    const bool widens = stored.dtype() == DType::float16 || (stored.dtype() == DType::bfloat16 && stays_float32(entry));
    state.set_master({form, widens ? form.device().convert(stored, DType::float32) : stored});
    ++source;
  }
  return unused;
}

void save_weights(const ParameterList& parameters, const std::filesystem::path& folder, const SaveOptions& options) {
  if (!detail::is_weight_type(options.dtype)) {
    throw InputError(
        fmt::format("weights are saved as float32, bfloat16 or float16, not as {}", to_string(options.dtype)));
  }
  if (parameters.size() == 0) throw InputError("save_weights: there are no parameters");
  Rank& rank = parameters.begin()->parameter.rank();
  const auto dtype_for = [&](const NamedParameter& entry) {
    return stays_float32(entry) ? DType::float32 : options.dtype;
  };
  // The widest elements come first, so that every tensor is aligned in its file.
  const auto is_wide = [&](const NamedParameter& entry) { return dtype_for(entry) == DType::float32; };
  std::vector<NamedParameter> ordered;
  std::ranges::copy_if(parameters, std::back_inserter(ordered), is_wide);
  std::ranges::remove_copy_if(parameters, std::back_inserter(ordered), is_wide);
  std::vector<SafetensorsWriter::Entry> entries;
  for (const NamedParameter& entry : ordered) {
    const detail::SavedTensors tensors = detail::saved_tensors(entry.path, entry.parameter);
    for (const std::string& name : tensors.names) entries.push_back({name, dtype_for(entry), tensors.shape});
  }

  std::optional<WeightFolderWriter> writer;
  if (rank.is_first()) writer.emplace(folder, entries, options.max_file_bytes);
  std::vector<std::byte> bytes;
  for (const NamedParameter& entry : ordered) {
    const Array whole = detail::gather(detail::converted(entry.parameter.state().master(), dtype_for(entry)));
    if (!writer) continue;
    bytes.resize(whole.bytes());
    rank.device().read(whole, bytes);
    if (whole.dtype() == DType::float16) require_within_float16(bytes, entry.path);
    writer->append(bytes);
  }
  if (writer) writer->commit();
  rank.barrier();
}

}  // namespace tessera
