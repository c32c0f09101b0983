#include "tessera/parameter/parameter.hpp"

#include "parameter/gradient_sums.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/hash.hpp"
#include "tensor/local.hpp"
#include "tensor/tape.hpp"
#include "tessera/quant/amax_history.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/operand.hpp"

namespace tessera {
namespace {

class Accumulator final : public detail::GradientSink {
 public:
  Accumulator(detail::ParameterState& state, const Layout& layout)
      : owner_(state.shared_from_this()), layout_(layout) {}

  void take(const detail::Value& term) override { sums().add(owner_, term, layout_); }
  void close() override { sums().close_use(owner_); }

 private:
  detail::GradientSums& sums() const { return detail::GradientSums::of(*owner_->form.rank); }

  std::shared_ptr<detail::ParameterState> owner_;
  Layout layout_;
};

/// `weights`, whose gradient the parameter adds up in `gradient_layout` if it is being trained.
detail::Value with_accumulator(detail::ParameterState& state, const detail::Value& weights,
                               const Layout& gradient_layout) {
  Rank& rank = *state.form.rank;
  const detail::Tape& tape = rank.tape();
  if (!state.trainable) return weights;
  if ((tape.recording || tape.will_replay) && !tape.replaying) {
    state.uses.open(tape.backward_passes);
    if (state.layer) state.layer->uses.open(tape.backward_passes);
  }
  if (!tape.recording) return weights;
  auto node = detail::make_node(rank, gradient_layout, DType::float32, nullptr);
  node->sink = std::make_unique<Accumulator>(state, gradient_layout);
  return weights.with_node(std::move(node));
}

}  // namespace

detail::Value detail::use_parameter(ParameterState& state, const Layout& layout, DType compute) {
  require_fit("a weight", state.form.rank->mesh(), layout, state.form.shape);
  return with_accumulator(state, state.working_copy(layout, compute), state.accumulator_layout());
}

detail::Value detail::use_unquantized(ParameterState& state, const Layout& layout, DType compute) {
  if (state.recipe.quantizes())
    throw InputError(state.subject() + " has the recipe " + state.recipe.name + ", which only einsum and gmm follow");
  const Value weights = use_parameter(state, layout, compute);
  const Adapter* adapter = state.active_adapter();
  return adapter != nullptr ? cast(with_update(*adapter, weights), compute) : weights;
}

detail::Value detail::weight_tensor(ParameterState& state, const Layout& layout, DType dtype) {
  const Value lazy = use_unquantized(state, layout, dtype);
  return record({lazy.form(), lazy.device().convert(lazy.local(), dtype)}, {&lazy}, pass_on);
}

AnyParameter::AnyParameter(Rank& rank, const Layout& layout, const Shape& shape, const ParameterOptions& options)
    : state_(std::make_shared<detail::ParameterState>(detail::Form{&rank, layout, shape}, options)) {
  require_fit("a parameter", rank.mesh(), layout, shape);
  if (layout != layout.unmarked()) {
    throw InputError("a parameter is stored without marks, not as [" + to_string(layout) + "]. Put them in as<...>().");
  }
  if (options.saved_shape && element_count(*options.saved_shape) != element_count(sizes(shape))) {
    throw InputError("a parameter of the shape " + to_string(sizes(shape)) + " cannot be saved as " +
                     to_string(*options.saved_shape));
  }
  if (options.recipe != Recipe() && options.recipe.covers(operation())) set_recipe(options.recipe);
}

Rank& AnyParameter::rank() const { return *state_->form.rank; }
const Layout& AnyParameter::layout() const { return state_->form.layout; }
const Shape& AnyParameter::shape() const { return state_->form.shape; }
const ParameterOptions& AnyParameter::options() const { return state_->options; }
const std::string& AnyParameter::name() const { return state_->name; }
bool AnyParameter::trainable() const { return state_->trainable; }
const Recipe& AnyParameter::recipe() const { return state_->recipe; }
const std::shared_ptr<AmaxHistory>& AnyParameter::amax_history() const { return state_->history; }
bool AnyParameter::has_values() const { return state_->has_values(); }
void AnyParameter::split_master_over(const Name& axis) const { state_->split_master_over(axis); }
void AnyParameter::clear_gradient() const { state_->clear_gradient(); }

void AnyParameter::set_trainable(bool trainable) const {
  if (trainable && state_->adapter) throw InputError(state_->subject() + " has an adapter, and so stays frozen");
  state_->trainable = trainable;
}

void AnyParameter::place_on_stages(std::vector<int> stages) const { state_->place_on(std::move(stages)); }
bool AnyParameter::is_on_this_stage() const { return state_->is_here(); }

Operation AnyParameter::operation() const {
  if (options().kind != ParameterKind::matrix || shape().size() < 2) return Operation::none;
  return options().experts && options().operation == Operation::dot ? Operation::gmm : options().operation;
}

void AnyParameter::set_recipe(const Recipe& recipe) const {
  recipe.check();
  state_->recipe = recipe;
  state_->recipe_chosen = true;
  state_->last_run.reset();
  if (recipe.needs_history() && !recipe.history) keep_amax_history();
}

void AnyParameter::keep_amax_history() const {
  if (!state_->history) state_->history = std::make_shared<AmaxHistory>(rank());
}

void AnyParameter::initialize(std::uint64_t seed) const {
  if (!is_on_this_stage()) return;
  const detail::Form& form = state_->master_form();
  const ParameterKind kind = options().kind;
  if (options().quantile) {
    std::vector<float> values(element_count(sizes(form.shape)));
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<float>(options().quantile(detail::uniform_draw(seed, i)));
    state_->set_master(detail::distribute(form, DType::float32, std::as_bytes(std::span(values))));
  } else if (kind == ParameterKind::matrix || kind == ParameterKind::table) {
    state_->set_master(detail::random_normal(form, DType::float32, seed, options().deviation));
  } else {
    state_->set_master(detail::full(form, DType::float32, kind == ParameterKind::scale ? 1 : 0));
  }
}

ShardedTensor<float, Auto> AnyParameter::value() const {
  const detail::Value master = detail::converted(state_->master(), DType::float32);
  if (const detail::Adapter* adapter = state_->active_adapter())
    return {detail::trusted, with_update(*adapter, master)};
  return {detail::trusted, with_accumulator(*state_, master, state_->master_form().layout)};
}

void AnyParameter::assign(const ShardedTensor<float, Auto>& weights) const {
  state_->set_master(detail::converted(weights.untyped(), state_->assigned_as));
}

ShardedTensor<float, Auto> AnyParameter::gradient() const {
  return ShardedTensor<float, Auto>(detail::trusted, state_->finished_gradient());
}

}  // namespace tessera
