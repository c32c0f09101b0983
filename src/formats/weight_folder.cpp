#include "tessera/formats/weight_folder.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/model_files.hpp"
#include "formats/output/folder_change.hpp"
#include "formats/weight_files.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace fs = std::filesystem;
namespace {

using detail::Json;
using detail::list_folder;
using detail::refuse;

// Partial downloads count too, as their names go on after the extension.
bool looks_like_weights(const std::string& name) {
  static const std::set<std::string> extensions = {".bin", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx", ".pt", ".pth"};
  return name.find(".safetensors") != std::string::npos || name.starts_with("pytorch_model") ||
         (extensions.contains(fs::path(name).extension()) && name != "training_args.bin");
}

// The file that says which tensors there are. As in transformers, a single file wins over an index.
std::optional<fs::path> find_listing(const fs::path& folder) {
  const std::set<std::string> names = list_folder(folder);
  for (const std::string_view name : {detail::model_files::weights, detail::model_files::weight_index}) {
    // Opening the file reports a dangling link.
    if (names.contains(std::string(name))) return detail::InputFile(folder / name).path();
  }
  if (const auto shard = std::ranges::find_if(names, detail::is_shard_name); shard != names.end()) {
    refuse(folder, "has the shard {} but not its index, {}", *shard, detail::model_files::weight_index);
  }
  if (const auto other = std::ranges::find_if(names, looks_like_weights); other != names.end()) {
    refuse(folder, "has {}, but weights are read only from {} or {}; convert or rename it", *other,
           detail::model_files::weights, detail::model_files::weight_index);
  }
  return std::nullopt;
}

// The file itself may be a link to anywhere, as the hub cache's are. A link to a folder would let the index choose
// among files that nobody has put into this one.
bool stays_inside(const fs::path& folder, const Json& entry) {
  constexpr std::size_t max_name_bytes = 1024;
  if (entry.kind != Json::Kind::string || entry.text.empty() || entry.text.size() > max_name_bytes ||
      entry.text.find('\0') != std::string::npos) {
    return false;
  }
  const fs::path name = entry.text;
  if (!name.is_relative() || std::find(name.begin(), name.end(), "..") != name.end()) return false;
  std::error_code ignored;
  fs::path reached = folder;
  for (const fs::path& part : name.parent_path()) {
    reached /= part;
    if (fs::is_symlink(reached, ignored)) return false;
  }
  return true;
}

}  // namespace

struct WeightFolder::State {
  fs::path folder, listing;
  std::map<std::string, SafetensorsFile, std::less<>> file_by_tensor;

  void open_single() {
    const SafetensorsFile file(listing);
    for (const TensorInfo& tensor : file.tensors()) file_by_tensor.emplace(tensor.name, file);
  }

  void open_shards() {
    const Json index = Json::read(listing);
    const Json* weight_map = index.find("weight_map");
    if (weight_map == nullptr || weight_map->kind != Json::Kind::object) refuse(listing, "has no 'weight_map' object");
    // One file has many names, such as "./a" and "././a", and is opened only once.
    std::map<std::string, SafetensorsFile> by_target;
    std::map<std::string_view, const SafetensorsFile*> by_name;
    for (const Json& item : weight_map->items) {
      if (!stays_inside(folder, item)) {
        refuse(listing, "tensor '{}' is in {}, which is not a file inside the folder", item.key, item.excerpt());
      }
      const SafetensorsFile*& opened = by_name[item.text];
      if (opened == nullptr) {
        std::error_code ignored;  // Opening it says what is wrong.
        opened = &by_target.try_emplace(fs::canonical(folder / item.text, ignored), folder / item.text).first->second;
      }
      const SafetensorsFile& shard = *opened;
      if (shard.find(item.key) == nullptr) {
        refuse(shard.path(), "tensor '{}' is missing, though {} places it here", item.key,
               detail::model_files::weight_index);
      }
      file_by_tensor.emplace(item.key, shard);
    }
  }
};

bool WeightFolder::has_weights(const fs::path& folder) { return find_listing(folder).has_value(); }

WeightFolder::WeightFolder(const fs::path& folder) {
  const std::optional<fs::path> listing = find_listing(folder);
  if (!listing)
    refuse(folder, "has neither {} nor {}", detail::model_files::weights, detail::model_files::weight_index);
  State state{folder, *listing};
  if (listing->filename() == detail::model_files::weights) {
    state.open_single();
  } else {
    state.open_shards();
  }
  state_ = std::make_shared<State>(std::move(state));
}

const fs::path& WeightFolder::path() const { return state_->folder; }
const fs::path& WeightFolder::listing() const { return state_->listing; }

std::vector<std::string> WeightFolder::names() const {
  std::vector<std::string> names;
  names.reserve(state_->file_by_tensor.size());
  for (const auto& [name, file] : state_->file_by_tensor) names.push_back(name);
  return names;
}

bool WeightFolder::contains(std::string_view name) const { return state_->file_by_tensor.contains(name); }

const SafetensorsFile& WeightFolder::file_of(std::string_view name) const {
  const auto found = state_->file_by_tensor.find(name);
  if (found == state_->file_by_tensor.end()) refuse(state_->listing, "tensor '{}' is missing", name);
  return found->second;
}

struct WeightFolderWriter::State {
  State(const fs::path& folder, const std::vector<SafetensorsWriter::Entry>& entries, std::int64_t max_file_bytes)
      : change(folder), files(change.stage(), entries, max_file_bytes) {}

  detail::FolderChange change;
  detail::WeightFiles files;
};

WeightFolderWriter::WeightFolderWriter(const fs::path& folder, const std::vector<SafetensorsWriter::Entry>& entries,
                                       std::int64_t max_file_bytes)
    : state_(std::make_unique<State>(folder, entries, max_file_bytes)) {}

WeightFolderWriter::WeightFolderWriter(WeightFolderWriter&&) noexcept = default;
WeightFolderWriter& WeightFolderWriter::operator=(WeightFolderWriter&&) noexcept = default;
WeightFolderWriter::~WeightFolderWriter() = default;

void WeightFolderWriter::append(std::span<const std::byte> bytes) {
  if (!state_) throw Error("cannot append to weights that have been committed");
  state_->files.append(bytes);
}

void WeightFolderWriter::commit() {
  if (!state_) return;
  state_->files.finish();
  state_->change.commit(detail::is_weight_file);
  state_.reset();  // That unlocks the folder.
}

}  // namespace tessera
