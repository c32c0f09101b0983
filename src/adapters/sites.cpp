#include "adapters/sites.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "formats/weights/table_choice.hpp"
#include "nn/adapted.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::int64_t max_lora_rank = 1 << 16;

bool is_stack(const AnyParameter& weight) { return weight.options().experts || weight.operation() == Operation::gmm; }

void require_sound(const AdapterSpec& spec) {
  if (spec.rank < 1 || spec.rank > max_lora_rank)
    refuse(spec.module, "an adapter's rank is from 1 to {}, not {}", max_lora_rank, spec.rank);
  if (!std::isfinite(static_cast<float>(spec.alpha)) || spec.alpha <= 0)
    refuse(spec.module, "an adapter's alpha must be above 0 and finite, not {}", spec.alpha);
  if (!(spec.dropout >= 0) || spec.dropout >= 1)
    refuse(spec.module, "an adapter's dropout is at least 0 and below 1, not {}", spec.dropout);
}

/// A factor keeps its weight's split of the dimensions that they share, and so needs no rules of its own.
AnyParameter make_factor(const NamedParameter& entry, char which, std::int64_t rank) {
  const AnyParameter& weight = entry.parameter;
  const std::size_t first_row = is_stack(weight) ? 1 : 0, first_column = Matrices(weight).first_column_dim;
  Layout layout;
  Shape shape;
  Dims saved;
  const auto take = [&](std::size_t first, std::size_t end) {
    if (first == end) return;
    saved.push_back(1);
    for (std::size_t dim = first; dim < end; ++dim) {
      layout = layout.with_dim(weight.layout().names()[dim], weight.layout().axes_at(dim));
      shape.push_back(weight.shape()[dim]);
      saved.back() *= weight.shape()[dim].size;
    }
  };
  take(0, first_row);
  if (which == 'B') take(first_row, first_column);
  layout = layout.with_dim(lora_rank);
  shape.push_back(rank);
  saved.push_back(rank);
  if (which == 'A') take(first_column, weight.shape().size());

  // A has the variance of PEFT's, which is uniform within 1 / sqrt(in).
  const float deviation = which == 'A' ? 1 / std::sqrt(3 * static_cast<float>(saved.back())) : 0;
  AnyParameter factor(weight.rank(), layout, shape,
                      {.deviation = deviation,
                       .saved_shape = saved,
                       .experts = first_row > 0 ? std::optional(ExpertStorage()) : std::nullopt,
                       .operation = Operation::none});
  const ParameterState& base = weight.state();
  ParameterState& state = factor.state();
  state.factor_of = weight.operation();
  state.name = factor_path(entry.path, which);
  if (weight.rank().tape().stages_differ) factor.place_on_stages(base.stages());
  if (!base.layer) return factor;
  state.layer = base.layer;  // It is gathered and summed along with its weight.
  state.path_in_layer = factor_path(base.path_in_layer, which);
  state.layer->parameters[state.path_in_layer] = state.weak_from_this();
  return factor;
}

}  // namespace

AdapterSites::AdapterSites(const ParameterList& model) {
  const ParameterList base = without_factors(model);
  parameters_.assign(base.begin(), base.end());
  WeightTable table = own_table(base);
  stacks_experts_ = table.stacks_experts;
  is_multimodal_ = table.adapts_as_multimodal;
  prefixes_ = std::exchange(table.prefixes, {});
  for (const MappedTensor& tensor : map_tensors(base, table, {TensorCatalog(), /*stack_experts=*/true})) {
    if (tensor.runs.empty()) continue;
    const AnyParameter& first = parameters_[tensor.runs[0].parameter].parameter;
    const Matrices matrices(first);
    const std::size_t first_row = is_stack(first) ? 1 : 0;
    if (first.operation() == Operation::none || matrices.first_column_dim <= first_row ||
        matrices.first_column_dim == first.shape().size())
      continue;
    using enum AdapterSite::Kind;
    add(tensor, module_path(tensor.name),
        is_stack(first)                          ? stacked
        : first.operation() == Operation::router ? router
                                                 : linear);
    const std::vector<std::size_t> parts = sites_.back().parameters;
    if (!is_stack(first) || parts.size() == 1) continue;
    for (const std::size_t part : parts) {
      const Matrices own(parameters_[part].parameter);
      add({.width = own.width, .runs = {{part, 0, own.count * own.height}}}, module_path(parameters_[part].path),
          projection);
    }
  }
}

void AdapterSites::add(const MappedTensor& tensor, const std::string& name, AdapterSite::Kind kind) {
  AdapterSite site{
      .name = name, .kind = kind, .runs = tensor.runs, .in = tensor.width, .is_transposed = tensor.transposed};
  for (const RowRun& run : site.runs) {
    site.out += run.count;
    if (std::ranges::count(site.parameters, run.parameter) == 0) site.parameters.push_back(run.parameter);
  }
  if (site.has_experts()) site.experts = parameters_[site.parameters[0]].parameter.shape()[0].size;
  site.out /= site.experts;
  by_name_.emplace(name, sites_.size());
  sites_.push_back(std::move(site));
}

const std::optional<Adapter>& AdapterSites::adapter(std::size_t index) const {
  return parameters_[index].parameter.state().adapter;
}

std::string AdapterSites::plain_name(const std::string& module) const {
  for (const RenamedPrefix& prefix : prefixes_) {
    std::optional<std::size_t> longest;
    if (module.starts_with(prefix.path)) longest = prefix.path.size();
    for (const std::string& spelling : prefix.in_files) {
      if (!spelling.empty() && module.starts_with(spelling)) longest = std::max(longest.value_or(0), spelling.size());
    }
    if (longest) return prefix.path + module.substr(*longest);
  }
  return module;
}

std::string AdapterSites::multimodal_name(const std::string& plain) {
  constexpr std::string_view start = "model.";
  return plain.starts_with(start) ? "model.language_model." + plain.substr(start.size()) : plain;
}

const AdapterSite* AdapterSites::find(const std::string& module) const {
  auto found = by_name_.find(module);
  if (found == by_name_.end()) found = by_name_.find(plain_name(module));
  return found != by_name_.end() ? &sites_[found->second] : nullptr;
}

const Adapter* AdapterSites::adapter_of(const AdapterSite& site) const {
  const std::optional<Adapter>& own = adapter(site.parameters[0]);
  return own && find(own->spec.module) == &site ? &*own : nullptr;
}

std::vector<AdapterSpec> AdapterSites::specs() const {
  std::vector<AdapterSpec> found;
  for (const AdapterSite& site : sites_) {
    if (const Adapter* adapter = adapter_of(site)) found.push_back(adapter->spec);
  }
  return found;
}

void AdapterSites::attach(const std::vector<AdapterSpec>& specs) const {
  std::set<std::size_t> taken;
  for (const AdapterSpec& spec : specs) {
    require_sound(spec);
    const AdapterSite* site = find(spec.module);
    if (site == nullptr) refuse(spec.module, "has an adapter, but the model has no such linear layer");
    for (const std::size_t index : site->parameters) {
      if (!taken.insert(index).second || parameters_[index].parameter.state().adapter)
        refuse(spec.module, "has an adapter already, and takes no second");
    }
  }
  for (const NamedParameter& entry : parameters_) entry.parameter.set_trainable(false);
  for (const AdapterSpec& spec : specs) attach_to(*find(spec.module), spec);
}

void AdapterSites::attach_to(const AdapterSite& site, const AdapterSpec& spec) const {
  const AnyParameter a = make_factor(parameters_[site.parameters[0]], 'A', spec.rank);
  for (const std::size_t index : site.parameters)
    parameters_[index].parameter.state().adapter = Adapter{a, make_factor(parameters_[index], 'B', spec.rank), spec};
}

}  // namespace tessera::detail
