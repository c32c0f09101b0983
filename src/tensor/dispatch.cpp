#include "tessera/tensor/dispatch.hpp"

#include <fmt/format.h>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/route.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {
namespace {

using Counts = Communicator::Counts;

Form with_rows(Form form, std::int64_t rows) {
  form.shape[0] = ragged(rows);
  return form;
}

Form gradient_of(const Form& form) { return form.in(form.layout.gradient()); }

/// [tokens, k], and the tokens' elements as [tokens, width].
Dims assignments(const Route& route) {
  const std::int64_t k = route.choices().shape.back().size;
  return {route.places().size() / k, k};
}
View by_token(const Array& local, const Route& route) {
  return local.view({assignments(route)[0], local.shape().back()});
}

/// A row for each assignment that this rank sends, from its token, and times its weight if there are weights.
Value spread(const Value& tokens, const Form& rows, Route& route, const Array& weights = {}) {
  const Array out = rows.empty(tokens.dtype());
  rows.device().run(kernels::GatherRows{by_token(tokens.local(), route), route.counted().order.view(),
                                        weights ? std::optional(weights.view({weights.size()})) : std::nullopt,
                                        out.view(), assignments(route)[1]});
  return {rows, out};
}

/// The reverse of `spread`.
Value collect(const Value& rows, const Form& tokens, const Route& route, const Array& weights = {}) {
  const Array out = tokens.empty(rows.dtype());
  tokens.device().run(kernels::SumRows{rows.local().view(), route.places().view(assignments(route)),
                                       weights ? std::optional(weights.view(assignments(route))) : std::nullopt,
                                       by_token(out, route)});
  return {tokens, out};
}

Value reordered(const Value& rows, const Array& order, const Array& inverse) {
  if (!order) return rows;
  const Array out = rows.form().empty(rows.dtype());
  rows.device().run(kernels::GatherRows{rows.local().view(), order.view(), std::nullopt, out.view()});
  return record({rows.form(), out}, {&rows}, [order, inverse](const Value& gradient, const Inputs& inputs) {
    inputs.give(0, reordered(gradient, inverse, order));
  });
}

/// One direction of the all-to-all.
struct Leg {
  Axes axes;
  Counts sent, received;
  std::int64_t received_rows;

  Transfer start(Rank& rank, const Array& rows) const {
    const auto in_elements = [width = rows.shape()[1]](Counts counts) {
      for (std::int64_t& count : counts) count *= width;
      return counts;
    };
    return rank.communicator().all_to_all(rows, axes, in_elements(sent), in_elements(received));
  }

  /// A lazy value that waits for the rows.
  Value send(const Value& rows) const {
    const Form form = with_rows(rows.form(), received_rows);
    return Value::lazy(form, rows.dtype(),
                       [transfer = start(rows.rank(), rows.local())]() mutable { return transfer.wait(); });
  }

  Value send_as_fp8(const Value& rows) const {
    Device& device = rows.device();
    const Array elements = rows.local();
    const Array scales = device.empty(DType::float32, {elements.shape()[0], 1});
    const Array codes = device.empty(DType::e4m3, elements.shape());
    device.run(kernels::BlockStatistic{{elements.view()}, ScaleBlock::per_row(), scales.view()});
    device.run(kernels::ScalesFromRange{scales.view(), scales.view(), DType::e4m3});
    device.run(kernels::Quantize{{elements.view()}, {codes.view(), scales.view(), ScaleBlock::per_row()}});

    const Form form = with_rows(rows.form(), received_rows);
    return Value::lazy(
        form, rows.dtype(),
        [form, dtype = rows.dtype(), codes = start(rows.rank(), codes), scales = start(rows.rank(), scales)]() mutable {
          const Value wide = converted({form, codes.wait()}, DType::float32);
          const Value factors(form.in(form.layout.select({form.layout.names()[0]})), scales.wait());
          return converted(zip(kernels::Binary::multiply, wide, factors, form), dtype).local();
        });
  }
};

Leg outward(Route& route) {
  const Route::Counted& counted = route.counted();
  return {route.exchange_axes(), counted.sent, counted.received, counted.received_rows};
}

Leg homeward(Route& route) {
  const Route::Counted& counted = route.counted();
  return {route.exchange_axes(), counted.received, counted.sent, counted.sent_rows};
}

/// The form of the tokens with a last dimension of `other`, in `layout`.
Form tokens_form(const Route& route, const Value& other, const Layout& layout) {
  Form form{route.choices().rank, layout, route.choices().shape};
  form.shape.back() = other.shape().back();
  return form;
}

/// `x` with its tokens split as the route's are, and no pending sum. In explicit mode it already is.
Layout beside_choices(const Layout& x, const Layout& choices) {
  Layout out = x.with_unreduced({}).without_axes(choices.splitting() | x.axes_of_all(leading(x)));
  for (const Name& dim : leading(choices)) out = out.with_axes(dim, choices.axes_of(dim));
  return out;
}

void require_same_tokens(std::string_view operation, const Value& x, const Route& route, bool and_last) {
  Shape expected = route.choices().shape;
  if (!and_last) expected.back() = x.shape().back();
  if (&x.rank() == route.choices().rank && x.shape() == expected) return;
  throw LayoutError(
      Fault::mismatched_extents,
      fmt::format("{} of [{}]: its shape {} does not go with the routing's choices {}.", operation,
                  to_string(x.layout()), to_string(sizes(x.shape())), to_string(sizes(route.choices().shape))));
}

}  // namespace

std::shared_ptr<Route> plan_dispatch(const Value& choices, const Layout& experts, std::int64_t count) {
  const Layout& layout = choices.layout();
  const Verdict verdict = rules::plan_dispatch(layout, experts);
  if (!curable(verdict)) require(verdict, "plan_dispatch", {&layout, &experts});
  require_fit("the experts", choices.rank().mesh(), experts, {count});
  if (count < 1 || choices.shape().back().size < 1)
    throw InputError("plan_dispatch: there must be an expert, and a choice for each token");
  const Layout placed =
      verdict ? layout.unmarked() : layout.unmarked().without_axes(experts.axes() | layout.axes_at(layout.rank() - 1));
  return std::make_shared<Route>(moved(choices, placed), Form{&choices.rank(), experts, {count}});
}

Value group_sizes(Route& route) { return {route.experts(), route.counted().sizes}; }

std::function<Value()> start_dispatch(const Value& operand, const std::shared_ptr<Route>& route,
                                      const DispatchOptions& options) {
  const Layout& choices = route->choices().layout;
  const Layout& experts = route->experts().layout;
  const Verdict verdict = rules::dispatch(operand.layout(), choices, experts);
  if (!curable(verdict)) require(verdict, "dispatch", {&operand.layout(), &choices, &experts});
  require_same_tokens("dispatch", operand, *route, false);
  // Where ranks pick their own experts' rows from the same tokens, each has a term of the tokens' gradient.
  const Axes picking = experts.splitting() - route->exchange_axes();
  const Layout tokens = beside_choices(operand.layout(), choices).without_axes(picking);
  const Value x = moved(operand, tokens.with_reduced(tokens.reduced() | picking));

  const Form rows{&x.rank(),
                  rules::dispatch(x.layout(), choices, experts).layout,
                  {ragged(route->counted().sent_rows), x.shape().back()}};
  const Value sorted = record(spread(x, rows, *route), {&operand},
                              [route, form = gradient_of(x.form())](const Value& gradient, const Inputs& inputs) {
                                inputs.give(0, collect(gradient, form, *route));
                              });
  const Leg out = outward(*route);
  const auto arrival =
      record_transfer(sorted, options.fp8 ? out.send_as_fp8(sorted) : out.send(sorted),
                      [back = homeward(*route)](const Value& gradient) { return back.send(gradient); });
  return [arrival, route] { return reordered(arrival(), route->counted().by_expert, route->counted().by_sender); };
}

std::function<Value()> start_combine(const Value& rows, const Value& weights, const std::shared_ptr<Route>& route) {
  const Layout& choices = route->choices().layout;
  const Layout& experts = route->experts().layout;
  const Verdict verdict = rules::combine(rows.layout(), weights.layout(), choices, experts);
  if (!curable(verdict)) require(verdict, "combine", {&rows.layout(), &weights.layout(), &choices});
  const Form tokens = tokens_form(
      *route, rows,
      require(rules::combine(rows.layout(), choices, choices, experts), "combine", {&rows.layout(), &choices}));
  require_same_tokens("combine", weights, *route, true);
  const Route::Counted& counted = route->counted();
  if (local_count(rows.form(), {rows.layout().names()[0]}) != counted.received_rows) {
    throw LayoutError(Fault::mismatched_extents,
                      fmt::format("combine of [{}]: these are not the {} rows that the routing gave this rank.",
                                  to_string(rows.layout()), counted.received_rows));
  }

  const Value leaving = reordered(rows, counted.by_sender, counted.by_expert);
  const auto arrival = record_transfer(leaving, homeward(*route).send(leaving),
                                       [out = outward(*route)](const Value& gradient) { return out.send(gradient); });
  const Layout in_use =
      choices.with_names(weights.layout().names()).with_reduced(tokens.layout.axes() - choices.axes());
  return [arrival, route, tokens, weights, placed = moved(weights, in_use)] {
    const Value returned = arrival();
    const auto rule = [route, placed, returned = returned.detached()](const Value& gradient, const Inputs& inputs) {
      if (inputs.wants(0)) inputs.give(0, spread(gradient, gradient_of(returned.form()), *route, placed.local()));
      if (!inputs.wants(1)) return;
      const Array dots = placed.form().empty(DType::float32);
      gradient.device().run(kernels::RowDots{by_token(gradient.local(), *route), returned.local().view(),
                                             route->places().view(assignments(*route)),
                                             dots.view(assignments(*route))});
      inputs.give(1, {gradient_of(placed.form()), dots});
    };
    return record(collect(returned, tokens, *route, placed.local()), {&returned, &weights}, rule);
  };
}

}  // namespace tessera::detail
