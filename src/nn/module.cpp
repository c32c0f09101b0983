#include "tessera/nn/module.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "nn/path_pattern.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/hash.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera {

void ParameterVisitor::operator()(std::string_view name, const AnyParameter& parameter) {
  std::string path = prefix_ + std::string(name);
  if (paths_.contains(path)) throw InputError(fmt::format("visit: two parameters have the path '{}'", path));
  detail::ParameterState& state = parameter.state();
  if (const auto [tied, is_new] = places_.try_emplace(&state, found_.size()); !is_new) {
    found_[tied->second].aliases.push_back(std::move(path));
  } else {
    if (state.name.empty()) {
      state.name = path;
      join_layer(state);
    }
    paths_.insert(path);
    found_.push_back({std::move(path), parameter});
  }
  if (!state.adapter) return;
  (*this)(detail::factor_path(name, 'A'), state.adapter->a);
  (*this)(detail::factor_path(name, 'B'), state.adapter->b);
}

void ParameterVisitor::join_layer(detail::ParameterState& state) {
  const std::optional<detail::LayerPath> path = detail::layer_path(state.name);
  if (!path) return;
  std::shared_ptr<detail::Layer>& layer = layers_[fmt::format("{}{}", path->list, path->number)];
  if (!layer) layer = std::make_shared<detail::Layer>();
  state.layer = layer;
  state.path_in_layer = path->rest;
  layer->parameters[state.path_in_layer] = state.weak_from_this();
  const auto before = layers_.find(fmt::format("{}{}", path->list, path->number - 1));
  if (before == layers_.end()) return;
  layer->previous = before->second;
  before->second->next = layer;
}

AnyParameter ParameterList::at(std::string_view path) const {
  std::vector<std::string> paths;
  for (const NamedParameter& entry : parameters_) {
    if (entry.path == path || std::ranges::count(entry.aliases, path) > 0) return entry.parameter;
    paths.push_back(entry.path);
  }
  throw InputError(fmt::format("there is no parameter '{}'{}", path, did_you_mean(path, paths)));
}

std::int64_t ParameterList::weight_count() const {
  std::int64_t count = 0;
  for (const NamedParameter& entry : parameters_) {
    if (entry.parameter.options().kind != ParameterKind::state) count += element_count(sizes(entry.parameter.shape()));
  }
  return count;
}

void initialize(const ParameterList& parameters, std::uint64_t seed) {
  for (const NamedParameter& entry : parameters) entry.parameter.initialize(detail::hash_text(seed, entry.path));
}

void place_on_stage(const ParameterList& parameters, int stage) {
  for (const NamedParameter& entry : parameters) entry.parameter.place_on_stages({stage});
}

int freeze(const ParameterList& parameters, const std::string& pattern) {
  const detail::PathPattern expression("freeze", pattern);
  const auto matches = [&expression](const std::string& path) { return expression.occurs_in(path); };
  int count = 0;
  for (const NamedParameter& entry : parameters) {
    if (entry.parameter.options().kind == ParameterKind::state) continue;
    if (!matches(entry.path) && std::ranges::none_of(entry.aliases, matches)) continue;
    entry.parameter.set_trainable(false);
    ++count;
  }
  if (count > 0) return count;
  throw InputError(fmt::format("freeze: '{}' is found in no parameter that gradients train{}", pattern,
                               parameters.size() > 0 ? ", such as " + (parameters.end() - 1)->path : ""));
}

}  // namespace tessera
