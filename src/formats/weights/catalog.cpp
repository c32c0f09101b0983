#include "formats/weights/catalog.hpp"

#include <algorithm>

#include "formats/weights/stacked_names.hpp"
#include "runtime/refuse.hpp"
#include "tessera/formats/weight_folder.hpp"

namespace tessera::detail {
namespace {

constexpr std::int64_t max_catalog_tensors = 1 << 20, max_catalog_name_bytes = 64 << 20;

/// Removes what `torch.compile`, FSDP and activation checkpointing put into names, at any depth.
std::string without_wrappers(std::string name) {
  for (const std::string_view wrapper : {"_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."}) {
    for (std::size_t at = name.find(wrapper); at != std::string::npos; at = name.find(wrapper, at)) {
      if (at == 0 || name[at - 1] == '.') {
        name.erase(at, wrapper.size());
      } else {
        ++at;
      }
    }
  }
  return name;
}

/// The length of the "module." that DistributedDataParallel puts before every name, or 0. A model may also have a part
/// of that name, so it counts only around a Hugging Face "model." or "language_model.".
std::size_t ddp_prefix_bytes(const std::vector<std::pair<SafetensorsFile, const TensorInfo*>>& stored) {
  constexpr std::string_view prefix = "module.";
  bool wraps_model = false;
  for (const auto& [file, tensor] : stored) {
    const std::string name = without_wrappers(tensor->name);
    if (!name.starts_with(prefix)) return 0;
    wraps_model = wraps_model || name.starts_with("module.model.") || name.starts_with("module.language_model.");
  }
  return wraps_model ? prefix.size() : 0;
}

}  // namespace

void CatalogEntry::read(Dims as_shape, Box box, std::span<std::byte> out) const {
  box.origin[0] += member * as_shape[0];
  as_shape[0] *= members;
  file.read(stored->name, as_shape, box, out);
}

void CatalogEntry::stream(const std::function<void(std::span<const std::byte>)>& take) const {
  const std::int64_t count = element_count(shape);
  std::vector<std::byte> piece;
  if (bytes() < count) {  // Elements that are packed into bytes cannot be cut.
    piece.resize(bytes());
    file.read(stored->name, piece);
    return take(piece);
  }
  for (std::int64_t first = 0; first < count; first += elements_at_a_time) {
    const std::int64_t taken = std::min(elements_at_a_time, count - first);
    piece.resize(taken * (bytes() / count));
    read({count}, {{first}, {taken}}, piece);
    take(piece);
  }
}

TensorCatalog::TensorCatalog(const std::filesystem::path& path) : listing_(path) {
  std::vector<std::pair<SafetensorsFile, const TensorInfo*>> stored;
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path, ignored)) {
    const SafetensorsFile file(path);
    for (const TensorInfo& tensor : file.tensors()) stored.emplace_back(file, &tensor);
  } else {
    const WeightFolder folder(path);
    listing_ = folder.listing();
    for (const std::string& name : folder.names())
      stored.emplace_back(folder.file_of(name), &folder.file_of(name).at(name));
  }
  // One byte of a stack can stand for a tensor, so all are counted before any gets its name.
  std::int64_t count = 0, name_bytes = 0;
  for (const auto& [file, tensor] : stored) {
    const std::int64_t members = count_members(*tensor, file.path());
    count += members;
    name_bytes += members * std::ssize(tensor->name);
    if (count > max_catalog_tensors || name_bytes > max_catalog_name_bytes) {
      refuse(listing_, "holds more than {} tensors or {} bytes of their names, with each member of a stack counted",
             max_catalog_tensors, max_catalog_name_bytes);
    }
  }
  const std::size_t prefix_bytes = ddp_prefix_bytes(stored);
  for (const auto& [file, tensor] : stored) add(file, *tensor, prefix_bytes);
}

void TensorCatalog::add(const SafetensorsFile& file, const TensorInfo& tensor, std::size_t wrapper_bytes) {
  const auto [names, shape] = unstack(tensor);
  for (std::int64_t i = 0; i < std::ssize(names); ++i) {
    const std::string name = without_wrappers(names[i]).substr(wrapper_bytes);
    const auto [entry, is_new] = entries_.emplace(name, CatalogEntry{name, shape, file, &tensor, i, std::ssize(names)});
    if (is_new) continue;
    refuse(file.path(), "the tensors '{}' and '{}' both hold '{}'", entry->second.stored->name, tensor.name, name);
  }
}

bool TensorCatalog::has_prefix(const std::string& prefix) const {
  const auto next = entries_.lower_bound(prefix);
  return next != entries_.end() && next->first.starts_with(prefix);
}

const CatalogEntry* TensorCatalog::find(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

const CatalogEntry& TensorCatalog::at(const std::string& name) const {
  const CatalogEntry* entry = find(name);
  if (entry == nullptr) refuse(listing_, "tensor '{}' is missing", name);
  return *entry;
}

}  // namespace tessera::detail
