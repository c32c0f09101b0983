#pragma once
// A module is any class with a `visit` that names its parameters and child modules.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tessera/parameter/parameter.hpp"

namespace tessera {

namespace detail {
struct Layer;
}

class ParameterVisitor;

/// A class with `void visit(ParameterVisitor& visitor) const`, which calls `visitor(name, member)` for its members.
template <class M>
concept Module = requires(const M& module, ParameterVisitor& visitor) { module.visit(visitor); };

/// A parameter and its dotted path, which is also its name in files.
struct NamedParameter {
  std::string path;                    ///< Such as "model.layers.0.mlp.up_proj.weight".
  AnyParameter parameter;              ///< A handle to the module's own.
  std::vector<std::string> aliases{};  ///< Its later paths, if it is tied.
};

/// Walks a tree of modules. Members may be parameters or modules, or optionals or vectors of them.
class ParameterVisitor {
 public:
  /// Lists a parameter. One that comes again is tied, and a path that comes again is an `InputError`.
  void operator()(std::string_view name, const AnyParameter& parameter);

  /// Lists a child's parameters, under `name` and a dot.
  template <Module M>
  void operator()(std::string_view name, const M& module) {
    if constexpr (requires { module.place_on_stages(); }) module.place_on_stages();
    const std::size_t length = prefix_.size();
    prefix_.append(name) += '.';
    module.visit(*this);
    prefix_.resize(length);
  }

  /// Lists the member if there is one.
  template <class Member>
  void operator()(std::string_view name, const std::optional<Member>& member) {
    if (member) (*this)(name, *member);
  }

  /// Lists the members as `name.0`, `name.1` and so on.
  template <class Member>
  void operator()(std::string_view name, const std::vector<Member>& members) {
    for (std::size_t i = 0; i < members.size(); ++i) (*this)(std::string(name) + '.' + std::to_string(i), members[i]);
  }

 private:
  friend class ParameterList;

  void join_layer(detail::ParameterState& state);

  std::string prefix_;
  std::vector<NamedParameter> found_;
  std::unordered_set<std::string> paths_;
  std::unordered_map<const detail::ParameterState*, std::size_t> places_;   // In `found_`.
  std::unordered_map<std::string, std::shared_ptr<detail::Layer>> layers_;  // By their paths.
};

/// Every parameter of a module, once each, in the order visited. Functions that take one take a module too.
class ParameterList {
 public:
  /// Visits the module. The list shares its parameters, and may outlive it.
  template <Module M>
  ParameterList(const M& module) {
    if constexpr (requires { module.place_on_stages(); }) module.place_on_stages();
    ParameterVisitor visitor;
    module.visit(visitor);
    parameters_ = std::move(visitor.found_);
  }
  /// Just these, such as some that were picked from another list.
  ParameterList(std::vector<NamedParameter> parameters) : parameters_(std::move(parameters)) {}

  ///@{
  /// It is a range of `NamedParameter`.
  auto begin() const { return parameters_.begin(); }
  auto end() const { return parameters_.end(); }
  std::size_t size() const { return parameters_.size(); }
  ///@}

  /// The parameter with this path. Throws `InputError` if there is none.
  AnyParameter at(std::string_view path) const;
  /// The number of weights, over all ranks.
  std::int64_t weight_count() const;

 private:
  std::vector<NamedParameter> parameters_;
};

/// Gives every parameter its first values. They depend on the seed and the path, not on the mesh.
void initialize(const ParameterList& parameters, std::uint64_t seed);

/// Keeps these parameters on one pipeline stage: see `AnyParameter::place_on_stages`. A decoder places its own.
void place_on_stage(const ParameterList& parameters, int stage);

/// Stops training the parameters in whose path the regular expression `pattern` is found, and returns how many there
/// are. Finding none is an `InputError`.
int freeze(const ParameterList& parameters, const std::string& pattern);

}  // namespace tessera
