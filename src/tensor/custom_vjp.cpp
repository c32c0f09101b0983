#include "tessera/tensor/custom_vjp.hpp"

#include <fmt/format.h>

#include "tensor/local.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

/// What the backward pass needs of a real input or output. It holds none of the elements.
struct VjpEnd {
  std::size_t place;  ///< Among all the inputs, or all the outputs.
  Form gradient;
  DType dtype;
};

std::vector<VjpEnd> real_ends(const std::vector<Value>& values) {
  std::vector<VjpEnd> ends;
  for (std::size_t place = 0; place < values.size(); ++place) {
    const Value& x = values[place];
    if (x.dtype() != DType::int32) ends.push_back({place, x.form().in(x.layout().gradient()), x.dtype()});
  }
  return ends;
}

/// The types have settled the layout, unless the input or the gradient is `Auto`.
Value placed_gradient(const Value& gradient, const VjpEnd& input) {
  const Form& wanted = input.gradient;
  if (&gradient.rank() != wanted.rank)
    throw InputError(fmt::format("custom_vjp: backward returned another rank's tensor for input {}", input.place + 1));
  const bool same_names = gradient.layout().names() == wanted.layout.names();
  if (!same_names || gradient.shape() != wanted.shape) {
    throw LayoutError(
        same_names ? Fault::mismatched_extents : Fault::mismatched_dimensions,
        fmt::format(
            "custom_vjp: backward returned [{}] of the shape {} for input {}, whose gradient is [{}] of the shape "
            "{}. Return the gradients in the order of the inputs, each with its input's dimensions.",
            to_string(gradient.layout()), to_string(sizes(gradient.shape())), input.place + 1, to_string(wanted.layout),
            to_string(sizes(wanted.shape))));
  }
  // The input's extents say which dimensions may be cut unevenly.
  return reshard(Value(wanted.in(gradient.layout()), gradient.local()), wanted.layout);
}

}  // namespace

std::vector<Value> record_vjp(const std::vector<Value>& inputs, std::vector<Value> outputs, VjpRule rule) {
  for (const Value& input : inputs) require_same_rank("custom_vjp", inputs[0], input);
  for (Value& output : outputs) {
    require_same_rank("custom_vjp", inputs[0], output);
    // The inputs were detached, so only something that `forward` captured can have put an output on the tape.
    if (is_recorded(output)) {
      throw InputError(
          "custom_vjp: forward uses a parameter or a tensor that needs a gradient but is not one of its inputs. "
          "Pass it as an input, or detach it.");
    }
    output = output.detached();
  }

  const std::vector<VjpEnd> from = real_ends(outputs);
  auto untyped = [from, to = real_ends(inputs), rule = std::move(rule)](std::span<const std::optional<Value>> known,
                                                                        const Inputs& tape) {
    std::vector<Value> incoming;
    incoming.reserve(from.size());
    for (std::size_t i = 0; i < from.size(); ++i)
      incoming.push_back(known[i] ? Value(from[i].gradient, known[i]->local())
                                  : full(from[i].gradient, from[i].dtype, 0));
    const std::vector<std::optional<Value>> gradients = rule(incoming);
    for (std::size_t i = 0; i < to.size(); ++i) {
      if (gradients[i] && tape.wants(to[i].place)) tape.give(to[i].place, placed_gradient(*gradients[i], to[i]));
    }
  };
  std::vector<Value> reals;
  reals.reserve(from.size());
  for (const VjpEnd& output : from) reals.push_back(outputs[output.place]);
  reals = record_several(std::move(reals), inputs, std::move(untyped));
  for (std::size_t i = 0; i < from.size(); ++i) outputs[from[i].place] = reals[i];
  return outputs;
}

}  // namespace tessera::detail
