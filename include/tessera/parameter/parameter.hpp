#pragma once
// Trainable parameters: master weights, mixed-precision working copies, gradient accumulation, FSDP and ZeRO-1.

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "tessera/quant/recipe.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera {
namespace detail {

class ParameterState;

/// The parameter as a lazy value in `layout`, no wider than `compute`, whose gradient goes to its accumulator.
Value use_parameter(ParameterState& state, const Layout& layout, DType compute);
/// `use_parameter` for an operation that cannot quantize. Throws if the parameter has a recipe, which would be ignored.
Value use_unquantized(ParameterState& state, const Layout& layout, DType compute);
Value weight_tensor(ParameterState& state, const Layout& layout, DType dtype);

}  // namespace detail

/// What a parameter is for, which decides how it starts and how optimizers and recipes treat it.
enum class ParameterKind : std::uint8_t {
  matrix,  ///< A linear layer's weight: starts random, decays, and is quantized by a model-wide recipe.
  table,   ///< An embedding or an output head: starts random and decays.
  scale,   ///< A norm's scale: starts at 1.
  bias,    ///< Starts at 0.
  state,   ///< Starts at 0, gets no gradient, and is float32 in files too: a router's bias, say.
};

/// How files hold a parameter whose first dimension is the experts, given a path such as `experts.up_proj.weight`.
/// It is written as one tensor per expert, `experts.7.up_proj.weight`, and is read so or from a stacked tensor.
struct ExpertStorage {
  std::string stacked_name;  ///< The stacked tensor's name, in place of `7.up_proj.weight`: `gate_up_proj`, say.
  int part = 0;              ///< Which equal part of the stacked tensor's second dimension this parameter is.
  int parts = 1;             ///< How many parameters share the stacked tensor.
};

/// How a parameter starts, and how files and recipes treat it.
struct ParameterOptions {
  /// Decides the initial values, weight decay, and whether recipes apply.
  ParameterKind kind = ParameterKind::matrix;
  /// The init std: the standard deviation of random initial values.
  float deviation = 0.02F;
  /// The parameter's shape in files, if that merges dimensions: `[heads * head_dim, embed]`, say.
  std::optional<Dims> saved_shape{};
  /// Set for the stacked weights of experts.
  std::optional<ExpertStorage> experts{};
  /// The kind of GEMM that uses a matrix, by which recipes and rules select it. With `experts`, `dot` means `gmm`.
  Operation operation = Operation::dot;
  /// The initial quantization recipe, which applies if it covers `operation`.
  Recipe recipe{};
  /// A custom initialiser for small parameters of any kind: maps a uniform draw from [0, 1) to each initial value.
  std::function<double(double)> quantile{};
};

/// A parameter, whatever its layout. Copies refer to the same one.
///
/// It has no element type of its own. It holds master weights, from which it derives a working copy or quantized codes
/// once per change, and a float32 accumulator that is a pending sum over every axis that does not split it.
class AnyParameter {
 public:
  /// It has no values until it is initialised, loaded or assigned. Throws `LayoutError` if it does not fit the mesh.
  AnyParameter(Rank& rank, const Layout& layout, const Shape& shape, const ParameterOptions& options = {});

  /// The rank that holds this shard.
  Rank& rank() const;
  /// The stored layout.
  const Layout& layout() const;
  /// The extents over all ranks.
  const Shape& shape() const;
  /// The parameter's kind, initialisation and storage options.
  const ParameterOptions& options() const;
  /// Its path in the first module tree that listed it.
  const std::string& name() const;

  /// Whether `backward` gives it a gradient, like `requires_grad`. True at first.
  bool trainable() const;
  /// Freezes or unfreezes the parameter. Call it before making the optimizer, which keeps no state for a frozen one.
  void set_trainable(bool trainable) const;

  /// The kind of GEMM that it is used in: `none` unless it is a matrix with two dimensions or more.
  Operation operation() const;
  /// The quantization recipe of GEMMs with this parameter, unless they are given their own.
  const Recipe& recipe() const;
  /// Replaces `recipe()`. Throws `InputError` for an impossible recipe.
  void set_recipe(const Recipe& recipe) const;
  /// The amax history for delayed scaling in GEMMs with this parameter, or null.
  const std::shared_ptr<AmaxHistory>& amax_history() const;
  /// Creates the amax history if there is none. `set_recipe` calls this where it is needed.
  void keep_amax_history() const;

  /// Keeps it on these pipeline stages only. The others hold nothing of it, and pass over it when they initialise,
  /// load, update or save. Every rank must call it. The gradient of a parameter on several stages is the sum of theirs.
  void place_on_stages(std::vector<int> stages) const;
  /// Whether this rank's stage holds it. If not, asking for its values or its gradient is an `InputError`.
  bool is_on_this_stage() const;

  /// False until it is initialised, loaded or assigned.
  bool has_values() const;
  /// Sets the initial values for the parameter's kind, which depend on `seed` and not on the mesh.
  void initialize(std::uint64_t seed) const;
  /// The master weights. Gradients flow through them to a trainable parameter; `detach` makes them a constant. They
  /// include the update of an adapter, if it has one.
  ShardedTensor<float, Auto> value() const;
  /// Replaces the master weights. `weights` has the same dimensions, in any layout.
  void assign(const ShardedTensor<float, Auto>& weights) const;

  /// Splits the master weights further, over `axis`: that is ZeRO-1 if the axis is `data`. `value` and `gradient` then
  /// have this finer layout, and the working copy is gathered once per change.
  void split_master_over(const Name& axis) const;

  /// The accumulated gradient, reduced over the ranks by one collective however many backward passes added to it.
  ShardedTensor<float, Auto> gradient() const;
  /// Frees the accumulator.
  void clear_gradient() const;

  /// Whether both refer to one parameter, as tied weights do. Values are not compared.
  friend bool operator==(const AnyParameter&, const AnyParameter&) = default;

  /// Internal: the state that all copies share.
  detail::ParameterState& state() const { return *state_; }

 private:
  std::shared_ptr<detail::ParameterState> state_;
};

/// A parameter as an operand in the layout `Spec`. As in FSDP, each pass gathers it for an operation and then frees it.
template <class Spec>
class Weight {
 public:
  using spec = Spec;  ///< The layout in use, or `Auto`.

  /// Internal: use `Parameter::as` to make a weight.
  Weight(detail::Trusted /*key*/, AnyParameter parameter, const Layout& layout)
      : parameter_(std::move(parameter)), layout_(layout) {}

  /// The parameter that this weight refers to.
  const AnyParameter& parameter() const { return parameter_; }
  /// The layout in use, which need not be the stored one.
  const Layout& layout() const { return layout_; }

  /// Internal: the weight as a lazy untyped tensor, no wider than `compute`.
  detail::Value untyped(DType compute) const { return detail::use_unquantized(parameter_.state(), layout_, compute); }

 private:
  AnyParameter parameter_;
  Layout layout_;
};

namespace detail {

/// A `Weight`, whatever its spec.
struct WeightUse {
  AnyParameter parameter;
  Layout in_use;
};

template <class... Specs>
std::array<WeightUse, sizeof...(Specs)> untyped_weights(const std::tuple<Weight<Specs>...>& weights) {
  return std::apply([](const auto&... each) { return std::array{WeightUse{each.parameter(), each.layout()}...}; },
                    weights);
}

template <class... Tensors>
std::tuple<Tensors...> typed_results(const std::vector<Value>& values) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return std::tuple<Tensors...>(Tensors(detail::trusted, values[I])...);
  }(std::index_sequence_for<Tensors...>());
}

}  // namespace detail

/// Gathers a weight now, as a tensor through which its gradient still flows.
template <Real T, class Spec>
ShardedTensor<T, Spec> materialize(const Weight<Spec>& weight) {
  return ShardedTensor<T, Spec>(detail::trusted,
                                detail::weight_tensor(weight.parameter().state(), weight.layout(), dtype_of<T>));
}

/// A parameter that is stored in the layout `Spec`.
template <NamesLayout Spec>
class Parameter : public AnyParameter {
 public:
  /// It has no values until it is initialised, loaded or assigned. Throws `LayoutError` if it does not fit the mesh.
  Parameter(Rank& rank, const Shape& shape, const ParameterOptions& options = {})
      : AnyParameter(rank, Spec::layout, shape, options) {}

  /// The parameter as an operand in the layout `Target`. Nothing moves until an operation needs the elements.
  template <NamesLayout Target>
  auto as() const {
    return Weight<detail::Resharded<Target, Spec>>(detail::trusted, *this, Target::layout);
  }
};

}  // namespace tessera
