#include "adapters/targets.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::detail {
namespace {

using SiteKind = AdapterSite::Kind;

/// PEFT's word for every linear layer.
constexpr const char* all_linear = "all-linear";

/// A router must be named itself, since `mlp` would otherwise take it along.
bool is_targeted(const AdapterSite& site, const std::string& target) {
  if (site.kind == SiteKind::router) return ends_in(site.name, target);
  return target == all_linear || ('.' + site.name + '.').find('.' + target + '.') != std::string::npos;
}

[[noreturn]] void refuse_target(const AdapterSites& sites, const std::string& target) {
  std::set<std::string> leaves;
  for (const AdapterSite& site : sites.all()) leaves.insert(site.name.substr(site.name.rfind('.') + 1));
  if (leaves.empty()) refuse("LoRA", "the model has no linear layer to adapt");
  const std::vector<std::string> names(leaves.begin(), leaves.end());
  refuse("LoRA", "the target '{}' matches no linear layer and no experts. Those of this model are {}{}", target,
         fmt::join(names, ", "), did_you_mean(target, names));
}

}  // namespace

std::vector<AdapterSpec> specs_for(const AdapterSites& sites, const LoraOptions& options) {
  std::set<std::size_t> chosen;  // Parameters, so that `gate_proj` and `up_proj` together choose `gate_up_proj`.
  for (const std::string& target : options.targets.empty() ? std::vector<std::string>{all_linear} : options.targets) {
    bool has_match = false;
    for (const AdapterSite& site : sites.all()) {
      if (!is_targeted(site, target)) continue;
      has_match = true;
      chosen.insert(site.parameters.begin(), site.parameters.end());
    }
    if (!has_match) refuse_target(sites, target);
  }
  std::vector<AdapterSpec> specs;
  for (const AdapterSite& site : sites.all()) {
    if (!std::ranges::all_of(site.parameters, [&](std::size_t index) { return chosen.contains(index); })) continue;
    for (const std::size_t index : site.parameters) chosen.erase(index);
    if (site.kind == SiteKind::projection) {
      refuse("LoRA",
             "PEFT cannot load an adapter on {} alone, since that is a part of one stacked weight. Name the "
             "other parts too, or leave the experts out",
             site.name);
    }
    if (options.dropout > 0 && site.has_experts())
      refuse("LoRA", "dropout is not implemented on experts, such as {}. Leave it out, or name other targets",
             site.name);
    specs.push_back({sites.new_name(site), options.rank, options.alpha.value_or(2 * static_cast<double>(options.rank)),
                     options.rank_stabilized, options.dropout});
  }
  return specs;
}

}  // namespace tessera::detail
