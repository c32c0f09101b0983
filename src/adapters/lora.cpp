#include "tessera/train/lora.hpp"

#include <set>

#include "adapters/peft_reader.hpp"
#include "adapters/targets.hpp"
#include "parameter/parameter_state.hpp"

namespace tessera {

int add_lora(const ParameterList& model, const LoraOptions& options) {
  const detail::AdapterSites sites(model);
  const std::vector<detail::AdapterSpec> specs = detail::specs_for(sites, options);
  sites.attach(specs);
  for (const NamedParameter& entry : adapter_parameters(model)) {
    if (!entry.parameter.has_values()) initialize(std::vector{entry}, options.seed);
  }
  return static_cast<int>(specs.size());
}

void load_adapter(const ParameterList& model, const std::filesystem::path& folder) {
  const detail::PeftReader reader(folder);
  const detail::AdapterSites sites(model);
  sites.attach(reader.specs(sites));
  reader.load(sites);
}

ParameterList adapter_parameters(const ParameterList& model) {
  std::vector<NamedParameter> factors;
  std::set<const detail::ParameterState*> listed;
  for (const NamedParameter& entry : model) {
    const std::optional<detail::Adapter>& adapter = entry.parameter.state().adapter;
    if (!adapter) continue;
    if (listed.insert(&adapter->a.state()).second)
      factors.push_back({detail::factor_path(entry.path, 'A'), adapter->a});
    factors.push_back({detail::factor_path(entry.path, 'B'), adapter->b});
  }
  return factors;
}

void merge_adapters(const ParameterList& model) {
  for (const NamedParameter& entry : model) {
    detail::ParameterState& state = entry.parameter.state();
    if (!state.adapter) continue;
    const NoGradients untracked(entry.parameter.rank());
    if (state.is_here()) state.set_master(detail::with_update(*state.adapter, state.master()));
    state.adapter.reset();
  }
}

}  // namespace tessera
