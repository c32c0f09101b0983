#include "train/source/adapter_base.hpp"

#include <algorithm>

#include "formats/file.hpp"
#include "formats/output/places.hpp"
#include "formats/weights/catalog.hpp"
#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"
#include "tessera/models/presets.hpp"
#include "train/checkpoint/manifest.hpp"

namespace tessera::detail {
namespace {

std::uint64_t hash_of_samples(const TensorCatalog& catalog) {
  constexpr std::int64_t most_tensors = 1024, sample_elements = 256;
  const std::int64_t stride =
      (std::ssize(catalog.entries()) / most_tensors) | 1;  // Odd, as weights and scales alternate.
  std::uint64_t hash = 0;
  for (std::int64_t index = 0; const auto& [name, entry] : catalog.entries()) {
    const std::int64_t count = element_count(entry.shape), taken = std::min(count, sample_elements);
    hash = hash_step(hash_text(hash, name), entry.bytes());
    if (index++ % stride != 0 || count == 0 || entry.bytes() < count) continue;
    std::string sample(taken * (entry.bytes() / count), ' ');
    entry.read({count}, {{(count - taken) / 2}, {taken}}, std::as_writable_bytes(std::span(sample)));
    hash = hash_text(hash, sample);
  }
  return hash;
}

std::string base_name(const SourceState& source) {
  const ModelPlace& place = source.place;
  if (!place.hub)
    return place.folder ? std::filesystem::weakly_canonical(std::filesystem::absolute(*place.folder)).string()
                        : place.name;
  const std::string id =
      is_hub_id(place.name) ? place.name : preset_hub_id(place.name, source.options.registry).value();
  return id.substr(0, id.find('@')) + '@' + place.hub->folder().filename().string();
}

}  // namespace

std::string base_fingerprint(const SourceState& source) {
  if (!source.has_weights()) return fmt::format("random-{}", source.weights_seed());
  const std::filesystem::path& folder = source.place.folder.value();
  return fmt::format("{:016x}", source.checkpoint ? hash_text(0, read_file(folder / manifest_name))
                                                  : hash_of_samples(TensorCatalog(folder)));
}

AdapterRecord record_of_base(const SourceState& source) {
  return {base_name(source), base_fingerprint(source), source.weights_seed(), source.place.overrides(source.settings)};
}

void check_base(const SourceState& source) {
  const std::optional<StoredAdapter>& adapter = source.place.adapter;
  if (!adapter || !adapter->record() || adapter->record()->fingerprint == base_fingerprint(source)) return;
  const std::string change = fmt::format("was trained on other weights than {} has", source.place.name);
  if (source.place.is_adapters_base) {
    refuse(adapter->folder(), "{} now. To use those all the same, give --model {} --adapter {}", change,
           source.place.name, adapter->folder().string());
  }
  on_first_process(source.options.reporter, source.settings).note(adapter->folder().string() + ' ' + change);
}

void require_apart_from_base(const SourceState& source, const std::filesystem::path& out) {
  if (!source.place.folder) return;
  std::error_code ignored;
  const std::filesystem::path base = std::filesystem::weakly_canonical(*source.place.folder, ignored);
  bool is_within = std::filesystem::equivalent(base, out, ignored);
  for (auto above = base; above != above.parent_path(); above = above.parent_path())
    is_within |= std::filesystem::equivalent(above, checkpoints_of(out), ignored);
  if (is_within)
    refuse("--out", "{} holds the adapter's base, which the adapter needs. Choose another folder.", out.string());
}

}  // namespace tessera::detail
