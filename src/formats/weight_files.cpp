#include "formats/weight_files.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/model_files.hpp"
#include "formats/safetensors_header.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace fs = std::filesystem;
namespace {

std::string weight_shard_name(std::size_t number, std::size_t count) {
  return fmt::format("model-{:05}-of-{:05}.safetensors", number, count);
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
    const std::int64_t bytes = entry_bytes(entry, folder);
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
      weight_map.add(entry.name, Json::string(weight_shard_name(i + 1, shards.size())));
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

bool is_shard_name(std::string name) {
  const std::size_t digits = std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return digits >= 10 && name == "model--of-.safetensors";
}

bool is_adapter_file(const std::string& name) {
  return name == model_files::adapter_weights || name == model_files::adapter_config ||
         name == model_files::adapter_record;
}

bool is_weight_file(const std::string& name) {
  return name == model_files::weights || name == model_files::weight_index || is_shard_name(name) ||
         is_adapter_file(name);
}

WeightFiles::WeightFiles(const fs::path& folder, const std::vector<SafetensorsWriter::Entry>& entries,
                         std::int64_t max_file_bytes, int writer, int writers) {
  const std::vector<ShardPlan> shards = plan_shards(folder, entries, max_file_bytes);
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const bool is_own = std::cmp_equal(i * writers / shards.size(), writer);
    is_own_.insert(is_own_.end(), shards[i].entries.size(), is_own);
    if (!is_own) continue;
    const std::string name = shards.size() == 1 ? model_files::weights : weight_shard_name(i + 1, shards.size());
    files_.push_back({SafetensorsWriter(folder / name, shards[i].entries, {{"format", "pt"}}), shards[i].bytes});
  }
  if (shards.size() > 1 && writer == 0) write_file(folder / model_files::weight_index, index_text(shards));
}

void WeightFiles::append(std::span<const std::byte> bytes) {
  for (; current_ + 1 < files_.size(); ++current_) {
    File& file = files_[current_];
    const std::int64_t count = std::min<std::int64_t>(std::ssize(bytes), file.missing_bytes);
    file.writer.append(bytes.first(count));
    bytes = bytes.subspan(count);
    file.missing_bytes -= count;
    if (file.missing_bytes > 0) return;
  }
  files_.back().writer.append(bytes);  // It refuses any excess.
}

void WeightFiles::finish() {
  for (File& file : files_) file.writer.commit();
}

}  // namespace tessera::detail
