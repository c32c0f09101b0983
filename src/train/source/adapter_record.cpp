#include "train/source/adapter_record.hpp"

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/model_files.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr const char* adapter_record_format = "tessera-adapter";
constexpr std::int64_t adapter_record_version = 1;

}  // namespace

std::optional<AdapterRecord> AdapterRecord::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / model_files::adapter_record;
  if (!entry_exists(file)) return std::nullopt;
  const Json root = Json::read(file);
  const std::optional<std::uint64_t> seed = parse_number<std::uint64_t>(root["seed"].text);
  if (root["version"].as_integer() > adapter_record_version)
    refuse(file, "has the version {}, and this tessera reads up to {}", root["version"].text, adapter_record_version);
  if (root["format"].text != adapter_record_format || !seed)
    refuse(file, "is not the record that tessera writes. Without it, the folder still loads with --adapter.");
  AdapterRecord record{root["base"].text, root["fingerprint"].text, *seed, {}};
  for (const Json& assignment : root["set"].items) record.overrides.push_back(assignment.text);
  for (const Json& module : root["modules"].items) {
    record.modules.push_back({module.key, module["rank"].as_integer().value_or(0),
                              module["alpha"].as_number().value_or(0), module["rank_stabilized"].text == "true",
                              module["dropout"].as_number().value_or(0)});
  }
  return record;
}

void AdapterRecord::write(const std::filesystem::path& folder) const {
  Json root = Json::object(), listed = Json::object();
  root.add("format", Json::string(adapter_record_format));
  root.add("version", Json::integer(adapter_record_version));
  root.add("base", Json::string(base));
  root.add("fingerprint", Json::string(fingerprint));
  root.add("seed", Json::string(std::to_string(seed)));
  root.add("set", Json::strings(overrides));
  for (const AdapterSpec& spec : modules) {
    Json module = Json::object();
    module.add("rank", Json::integer(spec.rank));
    module.add("alpha", Json::number(spec.alpha));
    if (spec.rank_stabilized) module.add("rank_stabilized", Json::boolean(true));
    if (spec.dropout > 0) module.add("dropout", Json::number(spec.dropout));
    listed.add(spec.module, std::move(module));
  }
  if (!modules.empty()) root.add("modules", std::move(listed));
  write_file(folder / model_files::adapter_record, root.dump(2) + '\n');
}

}  // namespace tessera::detail
