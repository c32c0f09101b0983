#include "parameter/parameter_state.hpp"

#include <algorithm>

#include "quant/quantization_state.hpp"
#include "tensor/local.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::detail {

ParameterState::ParameterState(const Form& stored, const ParameterOptions& parameter_options)
    : form(stored), options(parameter_options), trainable(options.kind != ParameterKind::state), master_form_(stored) {}

std::string ParameterState::subject() const {
  return "the parameter " + (name.empty() ? "[" + to_string(form.layout) + "]" : "'" + name + "'");
}

Value ParameterState::master() const {
  require_here();
  if (codes_) return moved(decode(*codes_, DType::float32), master_form_.layout);
  if (!master_) throw InputError(subject() + " has no values. Call initialize or load_weights first.");
  return *master_;
}

void ParameterState::changed() {
  ++version_;
  ++form.rank->tape().parameter_changes;
  for (Derived& entry : derived_) {
    entry.made.reset();
    entry.was_read = std::exchange(entry.read, false);
  }
  Prefetcher::of(*form.rank).discard();
  if (!derived_.empty() && form.rank->mesh().size() > 1 && !std::exchange(is_listed_, true))
    form.rank->tape().outdated.push_back(weak_from_this());
}

void ParameterState::require_own(const Value& weights) const {
  if (&weights.rank() != form.rank || weights.layout().names() != form.layout.names() ||
      weights.shape() != form.shape) {
    throw InputError(subject() + " is [" + to_string(form.layout) + "] of the shape " + to_string(sizes(form.shape)) +
                     ", and cannot take [" + to_string(weights.layout()) + "] of the shape " +
                     to_string(sizes(weights.shape())) + (&weights.rank() != form.rank ? " from another rank" : ""));
  }
}

void ParameterState::set_master(const Value& weights) {
  require_own(weights);
  if (!is_here_) return;
  master_ = Value(master_form_, moved(weights, master_form_.layout).local());
  codes_.reset();
  changed();
}

void ParameterState::set_codes(const Codes& codes) {
  require_own(codes.values);
  if (!is_here_) return;
  codes_ = moved(codes, form.layout);
  codes_->values = Value(form, codes_->values.local());
  master_.reset();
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
  codes_.reset();
  if (weights.dtype() != assigned_as || !weights.sole_owner()) {
    const Array copy = master_form_.empty(assigned_as);
    form.device().run(kernels::Copy{weights.view(), copy.view()});
    weights = copy;
  }
  master_ = Value(master_form_, weights);
  return weights;
}

Array ParameterState::room_for_working_copy() {
  const auto copy = std::ranges::find(derived_, DType::bfloat16, &Derived::dtype);
  if (copy == derived_.end() || !copy->was_read || master_form_.layout != form.layout) return {};
  return copy->made.emplace(Derived::Made{{form, form.empty(DType::bfloat16)}}).values.local();
}

std::size_t ParameterState::find_derived(DType dtype, const std::optional<Encoding>& encoding,
                                         const std::shared_ptr<AmaxHistory>& delayed, bool transposed) {
  for (std::size_t i = 0; i < derived_.size(); ++i) {
    const Derived& entry = derived_[i];
    if (entry.dtype == dtype && entry.encoding == encoding && entry.delayed == delayed &&
        entry.transposed == transposed)
      return i;
  }
  derived_.push_back({dtype, encoding, delayed, transposed});
  return derived_.size() - 1;
}

ParameterState::Derived::Made& ParameterState::derive(std::size_t index) {
  Derived& entry = derived_[index];
  if (is_listed_ && is_due_together(entry)) refresh_together(*form.rank);
  entry.read = true;
  if (entry.made && entry.made->arriving) {
    Derived::Made& made = *entry.made;
    made.values = Value(form, std::exchange(made.arriving, nullptr)());
    if (made.codes) made.codes->values = made.values;
  }
  if (!entry.encoding) {
    if (entry.made) return *entry.made;
    if (codes_ && entry.dtype == codes_->values.dtype())
      return entry.made.emplace(Derived::Made{codes_->values, codes_});
    // Narrowing comes before gathering, so that less is sent.
    return entry.made.emplace(Derived::Made{moved(converted(master(), entry.dtype), form.layout)});
  }
  const Encoding encoding = with_range(*entry.encoding, entry.delayed.get(), Part::weights);
  if (entry.made && entry.made->encoding == encoding) return *entry.made;  // A frozen weight's range may still move.
  if (entry.transposed) {
    const Value& upright = derive(find_derived(entry.dtype, entry.encoding, entry.delayed)).values;
    return entry.made.emplace(
        Derived::Made{.values = permuted(upright, encoding.tiling.transposed().order()), .encoding = encoding});
  }
  const Encoded encoded =
      encode(master(), encoding, {.movable = true, .counts = range_error_counts(*form.rank, Part::weights)});
  const Codes codes = moved(encoded.codes.value(), form.layout);
  Derived::Made& made = entry.made.emplace(
      Derived::Made{.values = codes.values, .codes = codes, .encoding = encoding, .largest = encoded.largest});
  if (encoded.mask && trainable)
    made.mask = moved(encoded.mask->apply(full(master_form_, DType::bfloat16, 1)), form.layout);
  return made;
}

Value ParameterState::values_for_product(std::size_t index) {
  Derived& entry = derived_[index];
  entry.read_again = entry.read_again || entry.read;
  Value values = derive(index).values;
  // Transposed codes cost a byte per weight, and one GEMM reads them. Caching pays only if that GEMM runs again.
  if (entry.transposed && !entry.read_again) entry.made.reset();
  return values;
}

std::shared_ptr<const Gather> ParameterState::gather_of(std::size_t index, const Layout& to) {
  auto& known = derived_[index].gathers;
  const auto found = std::ranges::find(known, to, &Gather::to);
  return found != known.end() ? *found : known.emplace_back(std::make_shared<Gather>(Gather{this, index, to}));
}

std::int64_t ParameterState::gathered_bytes(const Gather& gather) const {
  const std::int64_t shards = form.rank->mesh().size_of(gather.to.splitting());
  return element_count(sizes(form.shape)) / shards * size_of(derived_[gather.derived].dtype);
}

std::shared_ptr<const Gather> ParameterState::gather_like(const Gather& other) {
  const ParameterState& twin = *other.owner;
  const Derived& entry = twin.derived_[other.derived];
  const auto stored_as = [](const ParameterState& state) {
    return state.codes_ ? state.codes_->values.dtype() : state.master().dtype();
  };
  const bool alike = has_values() && form.layout == twin.form.layout && form.shape == twin.form.shape &&
                     recipe == twin.recipe && stored_as(*this) == stored_as(twin) &&
                     (!entry.delayed || (entry.delayed == twin.history && history));
  if (!alike) return nullptr;
  const auto delayed = entry.delayed ? history : nullptr;
  find_derived(entry.dtype, entry.encoding, delayed);  // `derive` relies on transposed codes having upright ones.
  return gather_of(find_derived(entry.dtype, entry.encoding, delayed, entry.transposed), other.to);
}

Value ParameterState::lazily(std::size_t index, const Layout& in_use) {
  const Derived& entry = derived_[index];
  const Layout layout =
      entry.transposed ? in_use.select(entry.encoding->tiling.transposed().order()).with_marks_of(in_use) : in_use;
  const auto gather = same_bytes(form.layout, in_use, form.rank->mesh()) ? nullptr : gather_of(index, layout);
  return Value::lazy(
      form.in(layout), derived_[index].dtype, [self = shared_from_this(), index, gather, version = version_] {
        if (version != self->version_) {
          throw InputError(
              self->subject() +
              " changed between a forward pass and its backward pass. Call backward before the optimizer's step.");
        }
        Rank& rank = *self->form.rank;
        return gather ? Prefetcher::of(rank).fetch(gather, rank.tape().backward_passes)
                      : self->values_for_product(index).local();
      });
}

Value ParameterState::working_copy(const Layout& layout, DType compute) {
  // GEMMs read narrow weights directly, so weights are never widened for them.
  const DType own = codes_ ? DType::float32 : master().dtype();
  return lazily(find_derived(size_of(compute) < size_of(own) ? compute : own), layout);
}

Scales ParameterState::scales_in(const Codes& codes, const Layout& layout) const {
  Codes without_elements = codes;
  without_elements.values = Value::lazy(form.in(layout), codes.values.dtype(), [] { return Array(); });
  return as_operand(moved(without_elements, layout)).scales.value();
}

GemmOperand ParameterState::placed_codes(std::size_t index, const Layout& layout) {
  Derived::Made& made = derive(index);
  const Value values = lazily(index, layout);
  auto known = std::ranges::find(made.placed, layout, &std::pair<Layout, Scales>::first);
  if (known == made.placed.end()) {
    known = made.placed.insert(known, {layout, scales_in(made.codes.value(), layout)});
    std::vector<Layout>& ever = derived_[index].placed_in;
    if (std::ranges::count(ever, layout) == 0) ever.push_back(layout);
  }
  return {values, known->second};
}

Encoded ParameterState::quantized(const Layout& layout, const Encoding& encoding,
                                  const std::shared_ptr<AmaxHistory>& delayed) {
  const std::size_t index = find_derived(encoding.quantizer.type, encoding, delayed);
  return {.operand = placed_codes(index, layout), .largest = derive(index).largest};
}

Encoded ParameterState::transposed_codes(const Layout& layout, const Encoding& encoding,
                                         const std::shared_ptr<AmaxHistory>& delayed) {
  Encoded encoded = quantized(layout, encoding, delayed);
  encoded.operand.values = lazily(find_derived(encoding.quantizer.type, encoding, delayed, true), layout);
  return encoded;
}

Value ParameterState::range_mask(const Encoding& encoding, const std::shared_ptr<AmaxHistory>& delayed) {
  const std::size_t index = find_derived(encoding.quantizer.type, encoding, delayed);
  if (!derive(index).mask) derived_[index].made.reset();  // The codes were made while it was frozen, without a mask.
  return derive(index).mask.value();
}

GemmOperand ParameterState::unquantized(const Value& working, const Layout& layout) {
  return codes_ ? placed_codes(find_derived(codes_->values.dtype()), layout) : GemmOperand{moved(working, layout)};
}

Layout ParameterState::accumulator_layout() const {
  return form.layout.with_unreduced(form.rank->mesh().axes_within_stage() - form.layout.axes());
}

void ParameterState::accumulate(const Value& term) {
  if (!gradient_) {
    gradient_ = term;
    return;
  }
  gradient_ = moved(*gradient_, term.layout());
  accumulate_into(gradient_, term);
}

Value ParameterState::take_gradient() {
  taken_gradient_bytes_ = footprint().gradient;
  return std::exchange(gradient_, std::nullopt).value();
}

Array ParameterState::gradient_to_add_to(const Layout& layout) {
  const Layout pending = accumulator_layout();
  if (!gradient_ || gradient_->layout() != pending || layout.names() != pending.names() ||
      !same_bytes(layout, pending, form.rank->mesh())) {
    return {};
  }
  const Form held = gradient_->form();
  Array sum = gradient_->local();
  gradient_.reset();
  const bool is_shared = !sum.sole_owner();
  gradient_ = Value(held, sum);
  return is_shared ? Array() : sum;
}

ParameterState::Footprint ParameterState::footprint() const {
  const auto bytes_of = [](const Value& x) { return element_count(x.form().box().extents) * size_of(x.dtype()); };
  const auto bytes_with_scales = [&](const Codes& codes) { return bytes_of(codes.values) + bytes_of(codes.scales); };
  Footprint held{.weights = master_  ? bytes_of(*master_)
                            : codes_ ? bytes_with_scales(*codes_)
                                     : 0,
                 .gradient = gradient_ ? bytes_of(*gradient_) : taken_gradient_bytes_};
  for (const Derived& entry : derived_) {
    if (!entry.made) continue;
    const bool is_stored = codes_ ? entry.dtype == codes_->values.dtype()
                                  : master_ && entry.dtype == master_->dtype() && master_form_.layout == form.layout;
    if (is_stored && !entry.encoding) continue;
    held.working_copies += entry.made->codes ? bytes_with_scales(*entry.made->codes) : bytes_of(entry.made->values);
  }
  return held;
}

bool ParameterState::gradient_is_pending() const {
  return gradient_ && !same_bytes(gradient_->layout(), master_form_.layout, form.rank->mesh());
}

Value ParameterState::finished_gradient() {
  require_here();
  if (gradient_) gradient_ = Value(master_form_, moved(*gradient_, master_form_.layout).local());
  if (!is_summed_over_stages_ && is_shared_by_stages()) sum_gradient_over_stages();
  return gradient_ ? *gradient_ : full(master_form_, DType::float32, 0);
}

}  // namespace tessera::detail
