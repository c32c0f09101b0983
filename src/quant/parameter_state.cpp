#include "quant/parameter_state.hpp"

#include <algorithm>

#include "quant/quantize.hpp"
#include "tensor/local.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::detail {

ParameterState::ParameterState(const Form& stored, const ParameterOptions& parameter_options)
    : form(stored), options(parameter_options), trainable(options.kind != ParameterKind::state), master_form_(stored) {}

std::string ParameterState::subject() const {
  return "the parameter " + (name.empty() ? "[" + to_string(form.layout) + "]" : "'" + name + "'");
}

const Value& ParameterState::master() const {
  if (!master_) throw InputError(subject() + " has no values. Call initialize or load_weights first.");
  return *master_;
}

void ParameterState::changed() {
  ++version_;
  ++form.rank->tape().parameter_changes;
  for (Derived& entry : derived_) entry.stored.reset();
  Prefetcher::of(*form.rank).discard();
}

void ParameterState::set_master(const Value& weights) {
  if (&weights.rank() != form.rank || weights.layout().names() != form.layout.names() ||
      weights.shape() != form.shape) {
    throw InputError(subject() + " is [" + to_string(form.layout) + "] of the shape " + to_string(sizes(form.shape)) +
                     ", and cannot take [" + to_string(weights.layout()) + "] of the shape " +
                     to_string(sizes(weights.shape())) + (&weights.rank() != form.rank ? " from another rank" : ""));
  }
  master_ = Value(master_form_, moved(weights, master_form_.layout).local());
  changed();
}

void ParameterState::split_master_over(const Name& axis) {
  const Mesh& mesh = form.rank->mesh();
  const Layout layout = master_form_.layout;
  if (mesh.size(axis) == 1 || layout.rank() == 0 || layout.axes().contains(axis)) return;

  // The first dimension that divides evenly keeps the parts contiguous; failing that, the longest wastes least.
  const auto share = [&](std::size_t dim) { return form.shape[dim].size / mesh.size_of(layout.axes_at(dim)); };
  const auto divides = [&](std::size_t dim) { return share(dim) > 0 && share(dim) % mesh.size(axis) == 0; };
  std::size_t best = 0;
  for (std::size_t dim = 1; dim < layout.rank() && !divides(best); ++dim) {
    if (divides(dim) || share(dim) > share(best)) best = dim;
  }
  master_form_.layout = layout.with_axes(layout.names()[best], layout.axes_at(best) | Axes{axis});
  master_form_.shape[best].uneven = true;
  if (master_) set_master(*master_);
}

Array ParameterState::writable_master() {
  changed();
  Array weights = master().local();
  master_.reset();
  if (weights.dtype() != DType::float32 || !weights.sole_owner()) {
    const Array copy = master_form_.empty(DType::float32);
    form.device().run(kernels::Copy{weights.view(), copy.view()});
    weights = copy;
  }
  master_ = Value(master_form_, weights);
  return weights;
}

std::size_t ParameterState::find_derived(DType dtype, const Names& scaled) {
  for (std::size_t i = 0; i < derived_.size(); ++i) {
    if (derived_[i].dtype == dtype && derived_[i].scaled == scaled) return i;
  }
  derived_.push_back({dtype, scaled});
  return derived_.size() - 1;
}

const Factor& ParameterState::derive(std::size_t index) {
  Derived& entry = derived_[index];
  if (entry.stored) return *entry.stored;
  // Narrowing comes before gathering, so that less is sent.
  if (size_of(entry.dtype) > 1)
    return entry.stored.emplace(Factor{moved(converted(master(), entry.dtype), form.layout)});
  const Factor codes = quantize(master(), entry.scaled, entry.dtype);
  const Layout scales = form.layout.select(codes.scales->layout().names());
  return entry.stored.emplace(
      Factor{moved(permuted(codes.values, form.layout.names()), form.layout), moved(*codes.scales, scales)});
}

Value ParameterState::lazily(std::size_t index, const Layout& layout) {
  std::shared_ptr<const Gather> gather;
  if (!same_bytes(form.layout, layout, form.rank->mesh())) {
    auto& known = derived_[index].gathers;
    const auto found = std::ranges::find(known, layout, &Gather::to);
    gather = found != known.end() ? *found
                                  : known.emplace_back(std::make_shared<Gather>(
                                        Gather{[this, index] { return derive(index).values; }, layout}));
  }
  return Value::lazy(
      form.in(layout), derived_[index].dtype, [self = shared_from_this(), index, gather, version = version_] {
        if (version != self->version_) {
          throw InputError(
              self->subject() +
              " changed between a forward pass and its backward pass. Call backward before the optimizer's step.");
        }
        Rank& rank = *self->form.rank;
        return gather ? Prefetcher::of(rank).fetch(gather, rank.tape().backward_passes)
                      : self->derive(index).values.local();
      });
}

Value ParameterState::working_copy(const Layout& layout, DType compute) {
  // Products read narrow weights directly, so weights are never widened for them.
  const DType dtype = size_of(compute) < size_of(master().dtype()) ? compute : master().dtype();
  return lazily(find_derived(dtype, {}), layout);
}

Factor ParameterState::quantized(const Layout& layout, const Names& scaled, DType codes) {
  const std::size_t index = find_derived(codes, scaled);
  const Value scales = *derive(index).scales;
  return {lazily(index, layout), moved(scales, layout.select(scales.layout().names()))};
}

Layout ParameterState::accumulator_layout() const {
  return form.layout.with_unreduced(form.rank->mesh().active_axes() - form.layout.axes());
}

void ParameterState::accumulate(const Value& term) {
  if (!gradient_) {
    gradient_ = term;
    return;
  }
  const Array so_far = moved(*gradient_, term.layout()).local();
  gradient_.reset();
  const Array total = so_far.sole_owner() ? so_far : form.empty(DType::float32);
  form.device().run(kernels::Zip{kernels::Binary::add, so_far.view(), term.local().view(), total.view()});
  gradient_ = Value(term.form(), total);
}

Value ParameterState::finished_gradient() {
  if (!gradient_) return full(master_form_, DType::float32, 0);
  gradient_ = Value(master_form_, moved(*gradient_, master_form_.layout).local());
  return *gradient_;
}

}  // namespace tessera::detail
