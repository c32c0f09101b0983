#include "adapters/peft_reader.hpp"

#include <algorithm>
#include <cmath>

#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "formats/weights/file_weight.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::detail {
namespace {

std::filesystem::path peft_file_in(const std::filesystem::path& folder, const char* name) {
  if (entry_exists(folder / name)) return InputFile(folder / name).path();
  if (!is_folder(folder)) refuse(folder, "is no folder. Name the one that has {}", model_files::adapter_config);
  if (entry_exists(folder / "adapter_model.bin") && entry_exists(folder / model_files::adapter_config))
    refuse(folder, "has adapter_model.bin, but an adapter is read only from {}; save it with safe_serialization", name);
  refuse(folder, "has no {}, so it is no PEFT adapter", name);
}

/// `text` without any of `endings`, if it has one.
std::optional<std::string> without_ending(const std::string& text, std::initializer_list<std::string_view> endings) {
  for (const std::string_view ending : endings) {
    if (text.ends_with(ending)) return text.substr(0, text.size() - ending.size());
  }
  return std::nullopt;
}

/// `experts.7.up_proj` as `experts.up_proj` and 7.
std::optional<std::pair<std::string, std::int64_t>> without_expert(const std::string& module) {
  const std::size_t leaf = module.rfind('.');
  const std::size_t dot = leaf == std::string::npos || leaf == 0 ? std::string::npos : module.rfind('.', leaf - 1);
  if (dot == std::string::npos) return std::nullopt;
  const auto expert = parse_number<std::uint32_t>(module.substr(dot + 1, leaf - dot - 1));
  if (!expert) return std::nullopt;
  return std::pair(module.substr(0, dot) + module.substr(leaf), std::int64_t{*expert});
}

/// PEFT's usual targets, such as `q_proj`, also match in a vision tower. Training on text leaves B at zero there.
bool is_idle_in_vision(const std::string& module, const CatalogEntry& b) {
  if (module.find("vision_tower.") == std::string::npos && module.find("visual.") == std::string::npos) return false;
  std::vector<std::byte> bytes(b.bytes());
  b.read(b.shape, Box::whole(b.shape), bytes);
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{0}; });
}

void assign_factor(const AnyParameter& factor, std::span<const float> values) {
  factor.state().set_master(distribute(factor.state().master_form(), DType::float32, std::as_bytes(values)));
}

}  // namespace

PeftReader::PeftReader(const std::filesystem::path& folder)
    : file_(folder / model_files::adapter_weights),
      config_(peft_file_in(folder, model_files::adapter_config)),
      catalog_(peft_file_in(folder, model_files::adapter_weights)) {
  for (const auto& [name, entry] : catalog_.entries()) {
    const std::string path = name.substr(name.starts_with(peft_prefix) ? peft_prefix.size() : 0);
    const auto of_a = without_ending(path, {".lora_A.weight", ".lora_A.default.weight"});
    const auto of_b = without_ending(path, {".lora_B.weight", ".lora_B.default.weight"});
    if (!of_a && !of_b) {
      refuse(file_,
             "'{}' is no factor of a linear layer's adapter. Adapters on the embedding or the output head, and "
             "modules that are stored whole, are not implemented",
             name);
    }
    if (entry.shape.size() != 2 || !entry.stored->dtype || !is_weight_type(*entry.stored->dtype))
      refuse(file_, "'{}' is {} {}, not a matrix of F32, BF16 or F16", name, entry.type(), to_string(entry.shape));
    std::string& own = of_a ? pairs_[*of_a].a : pairs_[of_b.value()].b;
    if (!own.empty()) refuse(file_, "'{}' and '{}' are the same factor", own, name);
    own = name;
  }
  if (pairs_.empty()) refuse(file_, "has no tensors, so the adapter would change nothing");
  for (const auto& [module, pair] : pairs_) {
    if (pair.a.empty() || pair.b.empty()) refuse(file_, "has '{}' without its other factor", pair.a + pair.b);
  }
  std::erase_if(pairs_, [&](const auto& entry) { return is_idle_in_vision(entry.first, catalog_.at(entry.second.b)); });
  if (pairs_.empty()) refuse(file_, "adapts only a vision tower, which is not implemented");
}

bool PeftReader::fits(const Pair& pair, std::int64_t in, std::int64_t out) const {
  return catalog_.at(pair.a).shape[1] == in && catalog_.at(pair.b).shape[0] == out;
}

// The name leaves the parameter out. If all of a module's are adapted, their order tells, and otherwise the shape.
const AdapterSite* PeftReader::stacked_site(const AdapterSites& sites, const std::string& module) const {
  std::string owner = module;
  std::size_t depth = 0;
  for (; owner.ends_with(peft_wrapper); ++depth) owner.resize(owner.size() - peft_wrapper.size());
  const std::string plain = sites.plain_name(owner);
  std::vector<const AdapterSite*> own;
  std::string deepest = owner;
  for (const AdapterSite& site : sites.all()) {
    if (site.kind != AdapterSite::Kind::stacked || site.name.substr(0, site.name.rfind('.')) != plain) continue;
    if (!own.empty()) deepest += peft_wrapper;
    own.push_back(&site);
  }
  if (depth >= own.size()) return nullptr;
  if (pairs_.contains(deepest)) return own[own.size() - 1 - depth];
  const Pair& pair = pairs_.at(module);
  std::erase_if(own, [&](auto* site) { return !fits(pair, site->in, site->out) && !fits(pair, site->out, site->in); });
  if (own.size() == 1) return own[0];
  refuse(file_, "the shape of '{}' does not tell which of the experts' weights it adapts", pair.a);
}

auto PeftReader::locate(const AdapterSites& sites) const -> std::map<const AdapterSite*, SiteTensors> {
  std::map<const AdapterSite*, SiteTensors> located;
  for (const auto& [module, pair] : pairs_) {
    Placed placed{&pair};
    AdapterSpec spec = config_.spec_of(module);
    const AdapterSite* site = sites.find(module);
    if (const auto expert = site == nullptr ? without_expert(module) : std::nullopt) {
      site = sites.find(expert->first);
      if (site != nullptr && (!site->has_experts() || expert->second >= site->experts)) site = nullptr;
      spec.module = expert->first;
      placed.expert = expert->second;
    }
    if (const AdapterSite* stacked = site == nullptr ? stacked_site(sites, module) : nullptr) {
      site = stacked;
      spec = config_.spec_of(module.substr(0, module.find(peft_wrapper)) + site->name.substr(site->name.rfind('.')));
      placed.expert.reset();
    }
    if (site == nullptr) {
      refuse(file_,
             "'{}' matches no linear layer and no experts of the model. The adapter may be another model's, or "
             "adapt the output head or a vision tower, which is not implemented",
             pair.a);
    }
    // Newer releases of PEFT know a router as a bare parameter.
    if (site->kind == AdapterSite::Kind::router) spec = config_.spec_of(module, /*may_be_parameter=*/true);
    SiteTensors& tensors = located.try_emplace(site, SiteTensors{spec}).first->second;
    if (!tensors.pairs.empty() && (!placed.expert || !tensors.pairs[0].expert))
      refuse(file_, "'{}' and '{}' adapt the same weights", tensors.pairs[0].pair->a, pair.a);
    if (tensors.spec != spec)
      refuse(file_, "'{}' has another rank or alpha than other experts of its layer, which is not implemented", pair.a);
    tensors.pairs.push_back(placed);
  }
  const bool is_swapped = swaps(located);
  for (auto& [site, tensors] : located) {
    for (Placed& placed : tensors.pairs) {
      placed.is_swapped = is_swapped && site->has_experts() && !placed.expert;
      require_shapes(*site, tensors.spec, placed);
    }
  }
  if (config_.fan_in_fan_out() &&
      std::ranges::none_of(located, [](const auto& entry) { return entry.first->is_transposed; }))
    refuse(file_.parent_path(), "\"fan_in_fan_out\" is true, but this model does not store its weights as [in, out]");
  return located;
}

bool PeftReader::swaps(const std::map<const AdapterSite*, SiteTensors>& located) const {
  for (const auto& [site, tensors] : located) {
    if (site->has_experts() && !tensors.pairs[0].expert && site->in != site->out)
      return fits(*tensors.pairs[0].pair, site->out, site->in);
  }
  return config_.swaps_stacked_factors();
}

void PeftReader::require_shapes(const AdapterSite& site, const AdapterSpec& spec, const Placed& placed) const {
  const std::int64_t rank = spec.rank * (placed.expert ? 1 : site.experts);
  const Dims a{rank, placed.is_swapped ? site.out : site.in}, b{placed.is_swapped ? site.in : site.out, rank};
  for (const auto& [name, wanted] : {std::pair{placed.pair->a, a}, {placed.pair->b, b}}) {
    if (catalog_.at(name).shape == wanted) continue;
    refuse(file_, "'{}' has the shape {}, and this model with the config's rank of {} needs {}", name,
           to_string(catalog_.at(name).shape), spec.rank, to_string(wanted));
  }
}

std::vector<AdapterSpec> PeftReader::specs(const AdapterSites& sites) const {
  std::vector<AdapterSpec> found;
  for (const auto& [site, tensors] : locate(sites)) found.push_back(tensors.spec);
  return found;
}

std::vector<float> PeftReader::values_of(const std::string& name, Device& device) const {
  const CatalogEntry& entry = catalog_.at(name);
  std::vector<std::byte> bytes(entry.bytes());
  entry.read(entry.shape, Box::whole(entry.shape), bytes);
  const Array stored = device.empty(entry.stored->dtype.value(), entry.shape);
  device.write(bytes, stored);
  std::vector<float> values = device.download<float>(device.convert(stored, DType::float32));
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    refuse(file_, "'{}' has a value that is not finite", name);
  return values;
}

// An expert without tensors gets zeros in both factors, which no gradient then moves.
auto PeftReader::factors_of(const AdapterSite& site, const SiteTensors& tensors, Device& device) const -> Factors {
  const std::int64_t rank = tensors.spec.rank;
  Factors factors{std::vector<float>(site.experts * rank * site.in),
                  std::vector<float>(site.experts * site.out * rank)};
  for (const Placed& placed : tensors.pairs) {
    const std::vector<float> a = values_of(placed.pair->a, device), b = values_of(placed.pair->b, device);
    const std::int64_t count = placed.expert ? 1 : site.experts, width = placed.is_swapped ? site.out : site.in;
    for (std::int64_t e = 0; e < count; ++e) {
      // The file's A has a block of rows for each expert. In its B, the experts' columns take turns.
      const auto stored = [&](bool from_a, std::int64_t component, std::int64_t index) {
        return from_a ? a[(e * rank + component) * width + index] : b[(index * rank + component) * count + e];
      };
      const std::int64_t expert = placed.expert.value_or(e);
      for (std::int64_t j = 0; j < rank; ++j) {
        for (std::int64_t i = 0; i < site.in; ++i)
          factors.a[(expert * rank + j) * site.in + i] = stored(!placed.is_swapped, j, i);
        for (std::int64_t o = 0; o < site.out; ++o)
          factors.b[(expert * site.out + o) * rank + j] = stored(placed.is_swapped, j, o);
      }
    }
  }
  return factors;
}

void PeftReader::load(const AdapterSites& sites) const {
  for (const auto& [site, tensors] : locate(sites)) {
    const AnyParameter& shared = sites.adapter_of(*site)->a;
    if (!shared.is_on_this_stage()) continue;
    const Factors factors = factors_of(*site, tensors, shared.rank().device());
    assign_factor(shared, factors.a);
    const std::int64_t rank = tensors.spec.rank;
    for (const std::size_t index : site->parameters) {
      const AnyParameter& b = sites.adapter(index).value().b;
      std::vector<float> own(element_count(sizes(b.shape())));
      auto next = factors.b.begin();
      for (const RowRun& run : site->runs) {
        if (run.parameter == index) std::copy_n(next, run.count * rank, own.begin() + run.first * rank);
        next += run.count * rank;
      }
      assign_factor(b, own);
    }
  }
}

}  // namespace tessera::detail
