#include "tessera/io/weight_folder.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "io/file.hpp"
#include "io/json.hpp"
#include "io/model_files.hpp"
#include "io/safetensors_header.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace fs = std::filesystem;
namespace {

using detail::Json;
using detail::list_folder;
using detail::refuse;

std::string shard_name(std::size_t number, std::size_t count) {
  return fmt::format("model-{:05}-of-{:05}.safetensors", number, count);
}

bool is_shard_name(std::string name) {
  const std::size_t digits = std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return digits >= 10 && name == "model--of-.safetensors";
}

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
    // Opening it shows a dangling link.
    if (names.contains(std::string(name))) return detail::InputFile(folder / name).path();
  }
  if (const auto shard = std::ranges::find_if(names, is_shard_name); shard != names.end()) {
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

void remove_file(const fs::path& path) {
  std::error_code error;
  fs::remove(path, error);
  if (error) throw Error(fmt::format("{}: cannot remove it: {}", path.string(), error.message()));
}

struct ShardPlan {
  std::vector<SafetensorsWriter::Entry> entries;
  std::int64_t bytes = 0;
};

std::vector<ShardPlan> plan_shards(const fs::path& folder, const std::vector<SafetensorsWriter::Entry>& entries,
                                   std::int64_t max_file_bytes) {
  if (max_file_bytes <= 0) refuse(folder, "the size limit of a file must be positive, not {}", max_file_bytes);
  std::vector<ShardPlan> shards(1);
  std::set<std::string_view> names;
  for (const SafetensorsWriter::Entry& entry : entries) {
    if (!names.insert(entry.name).second) refuse(folder, "tensor '{}' is listed twice", entry.name);
    const std::int64_t bytes = detail::entry_bytes(entry, folder);
    if (shards.back().bytes > 0 && bytes > max_file_bytes - shards.back().bytes) shards.emplace_back();
    shards.back().entries.push_back(entry);
    shards.back().bytes += bytes;
  }
  return shards;
}

std::string index_text(const std::vector<ShardPlan>& shards) {
  Json weight_map = Json::object();
  std::int64_t total_bytes = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    for (const auto& entry : shards[i].entries) {
      weight_map.add(entry.name, Json::string(shard_name(i + 1, shards.size())));
    }
    total_bytes += shards[i].bytes;
  }
  Json index = Json::object();
  index.add("metadata", Json::object());
  index.member("metadata").add("total_size", Json::integer(total_bytes));
  index.add("weight_map", std::move(weight_map));
  return index.dump(2) + "\n";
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
  struct File {
    std::string name;
    SafetensorsWriter writer;
    std::int64_t missing_bytes;
  };

  fs::path folder;
  std::vector<File> files;
  std::size_t current = 0;
  std::optional<detail::AtomicFile> index;
};

WeightFolderWriter::WeightFolderWriter(const fs::path& folder, const std::vector<SafetensorsWriter::Entry>& entries,
                                       std::int64_t max_file_bytes)
    : state_(std::make_unique<State>()) {
  const std::vector<ShardPlan> shards = plan_shards(folder, entries, max_file_bytes);
  detail::make_folder(folder);
  state_->folder = folder;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shards.size() == 1 ? detail::model_files::weights : shard_name(i + 1, shards.size());
    state_->files.push_back(
        {name, SafetensorsWriter(folder / name, shards[i].entries, {{"format", "pt"}}), shards[i].bytes});
  }
  if (shards.size() > 1) state_->index.emplace(folder / detail::model_files::weight_index).append(index_text(shards));
}

WeightFolderWriter::WeightFolderWriter(WeightFolderWriter&&) noexcept = default;
WeightFolderWriter& WeightFolderWriter::operator=(WeightFolderWriter&&) noexcept = default;
WeightFolderWriter::~WeightFolderWriter() = default;

void WeightFolderWriter::append(std::span<const std::byte> bytes) {
  for (; state_->current + 1 < state_->files.size(); ++state_->current) {
    State::File& file = state_->files[state_->current];
    const std::int64_t count = std::min<std::int64_t>(std::ssize(bytes), file.missing_bytes);
    file.writer.append(bytes.first(count));
    bytes = bytes.subspan(count);
    file.missing_bytes -= count;
    if (file.missing_bytes > 0) return;
  }
  state_->files.back().writer.append(bytes);  // It refuses any excess.
}

void WeightFolderWriter::commit() {
  State& state = *state_;
  std::set<std::string> published;
  for (State::File& file : state.files) {
    file.writer.seal();
    published.insert(file.name);
  }
  if (state.index) {
    state.index->seal();
    published.emplace(detail::model_files::weight_index);
    // New shards may take the names of old ones, and the old index must never list a mix.
    const auto taken = [&](const State::File& file) { return detail::entry_exists(state.folder / file.name); };
    if (!state.index->committed() && std::ranges::any_of(state.files, taken)) {
      remove_file(state.index->path());
      detail::sync_folder(state.folder);
    }
  }
  for (State::File& file : state.files) file.writer.commit();
  if (state.index) state.index->commit();
  for (const std::string& name : list_folder(state.folder)) {
    const bool is_weight_file =
        name == detail::model_files::weights || name == detail::model_files::weight_index || is_shard_name(name);
    if (is_weight_file && !published.contains(name)) remove_file(state.folder / name);
  }
  detail::sync_folder(state.folder);
}

}  // namespace tessera
