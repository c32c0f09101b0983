#include "formats/output/export_record.hpp"

#include <algorithm>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/model_files.hpp"
#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr const char* record_format = "tessera-export";
constexpr std::int64_t record_version = 1;

ModelFacts facts_in(const Json& root) {
  ModelFacts facts{.row_length = root["row_length"].as_integer(),
                   .reads_bytes = root["reads_bytes"].text == "true",
                   .untrained = root["untrained"].text == "true",
                   .step = root["step"].as_integer(),
                   .replacement = std::clamp<std::int64_t>(root["replacement"].as_integer().value_or(0), 0, 1 << 30)};
  for (const Json& weight : root["delayed_ranges"].items) {
    for (const Json& range : weight.items)
      facts.delayed_ranges[weight.key].push_back(
          static_cast<float>(std::clamp(range.as_number().value_or(0), 0.0, 3e38)));
  }
  return facts;
}

void add_facts(Json& root, const ModelFacts& facts) {
  const Json yes = Json::boolean(true);
  if (facts.row_length) root.add("row_length", Json::integer(*facts.row_length));
  if (facts.reads_bytes) root.add("reads_bytes", yes);
  if (facts.untrained) root.add("untrained", yes);
  if (facts.step) root.add("step", Json::integer(*facts.step));
  if (facts.replacement > 0) root.add("replacement", Json::integer(facts.replacement));
  if (facts.delayed_ranges.empty()) return;
  Json weights = Json::object();
  for (const auto& [path, ranges] : facts.delayed_ranges) {
    Json list = Json::array();
    for (const double range : ranges) list.items.push_back(Json::number(range));
    weights.add(path, std::move(list));
  }
  root.add("delayed_ranges", std::move(weights));
}

}  // namespace

std::optional<ExportRecord> ExportRecord::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / model_files::export_record;
  if (!entry_exists(file)) return std::nullopt;
  const Json root = Json::read(file);
  if (root["format"].text != record_format) return std::nullopt;
  if (root["version"].as_integer() != record_version) {
    refuse(file, "has format version {}, and this release reads up to {}. Use a newer release of tessera.",
           root["version"].excerpt(), record_version);
  }
  ExportRecord record{facts_in(root)};
  for (const Json& entry : root["files"].items) record.files[entry.key] = entry.text;
  return record;
}

void ExportRecord::write(const std::filesystem::path& folder) const {
  Json root = Json::object(), listed = Json::object();
  root.add("format", Json::string(record_format));
  root.add("version", Json::integer(record_version));
  for (const auto& [name, digest] : files) listed.add(name, Json::string(digest));
  root.add("files", std::move(listed));
  add_facts(root, facts);
  write_file(folder / model_files::export_record, root.dump(2) + "\n");
}

bool ExportRecord::wrote(const std::filesystem::path& folder, const std::string& name) const {
  if (name == model_files::export_record) return true;
  const std::filesystem::path file = folder / name;
  const auto entry = files.find(name);
  std::error_code ignored;
  return entry != files.end() && std::filesystem::is_regular_file(file, ignored) && digest_of(file) == entry->second;
}

std::string digest_of(const std::filesystem::path& file) {
  constexpr std::int64_t samples = 256, sample_bytes = 64 << 10;
  const InputFile input(file);
  const std::int64_t stride = std::max(sample_bytes, (input.size() + samples - 1) / samples);
  std::uint64_t hash = 0;
  for (std::int64_t offset = 0; offset < input.size(); offset += stride)
    hash = hash_text(hash, input.read_text(offset, sample_bytes));
  return fmt::format("{}:{:016x}", input.size(), hash);
}

}  // namespace tessera::detail
