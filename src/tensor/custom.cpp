#include "tessera/tensor/custom.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {
namespace {

/// The arguments from `first_output` on are written.
void call(const CustomPasses::Body& body, const std::vector<Value>& arguments, std::size_t first_output) {
  Device& device = arguments[0].device();
  if (!device.holds_values()) return;
  std::vector<View> views;
  std::vector<Box> boxes;
  for (const Value& argument : arguments) {
    views.push_back(argument.local().view());
    boxes.push_back(argument.form().box());
  }
  const std::optional<CudaStream> stream = device.cuda_stream();
  if (stream && body.on_gpu) return body.on_gpu(*stream, views, boxes);
  if (!body.on_host) throw InputError("an operation of your own has only CUDA kernels, and this rank has no GPU");
  if (!stream) return body.on_host(views, boxes);

  std::vector<std::vector<std::byte>> copies(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    copies[i].resize(arguments[i].local().bytes());
    if (i < first_output) device.read(arguments[i].local(), copies[i]);
    views[i] = View::of(copies[i].data(), views[i].dtype, views[i].shape);
  }
  body.on_host(views, boxes);
  for (std::size_t i = first_output; i < arguments.size(); ++i) device.write(copies[i], arguments[i].local());
}

Value zeros_in(const Form& form, DType dtype) { return {form, form.device().full(dtype, form.box().extents, 0)}; }

Value apply_named(std::string_view name, const CustomOperation& operation, const std::vector<Value>& inputs) {
  const bool recorded = std::ranges::any_of(inputs, is_recorded);
  if (recorded && !operation.passes.backward.on_host && !operation.passes.backward.on_gpu) {
    throw InputError(fmt::format(
        "{}: an input needs a gradient, and the operation has no backward. Give it one, or detach the input.", name));
  }
  const Layout& output = operation.output;
  std::vector<Value> arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Layout& wanted = operation.inputs[i];
    require(rules::reshard(inputs[i].layout(), wanted), name, {&inputs[i].layout(), &wanted});
    require(custom_rule(wanted, wanted, output), name, {&wanted, &output});
    require_fit("an operation's input", inputs[i].rank().mesh(), wanted, inputs[i].shape());
    for (std::size_t other = 0; other < i; ++other) joined(name, inputs[other], inputs[i], {});
    // Wherever the output is not plainly replicated and this input is, each rank's gradient is only a term.
    arguments.push_back(moved(inputs[i], wanted.with_reduced(output.axes() - wanted.with_reduced({}).axes())));
  }
  const Form form{&inputs[0].rank(), output, operation.shape};
  require_fit("an operation's output", form.rank->mesh(), output, form.shape);
  Value result = zeros_in(form, inputs[0].dtype());
  arguments.push_back(result);
  call(operation.passes.forward, arguments, inputs.size());
  arguments.pop_back();

  if (!recorded) return result;
  const auto rule = [backward = operation.passes.backward, arguments](const Value& gradient, const Inputs& to) {
    std::vector<Value> all = arguments;
    all.emplace_back(gradient.form(), gradient.local());
    std::vector<std::size_t> differentiable;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const Value& x = arguments[i];
      if (x.dtype() == DType::int32) continue;
      differentiable.push_back(i);
      all.push_back(zeros_in(x.form().in(x.layout().gradient()), x.dtype()));
    }
    call(backward, all, arguments.size() + 1);
    for (std::size_t i = 0; i < differentiable.size(); ++i) to.give(differentiable[i], all[arguments.size() + 1 + i]);
  };
  auto node = make_node(*form.rank, output.gradient(), result.dtype(), rule);
  for (const Value& input : inputs) node->inputs.push_back(input.node());
  return result.with_node(std::move(node));
}

}  // namespace

Value apply_custom(const CustomOperation& operation, const std::vector<Value>& inputs) {
  return apply_named("apply_operation", operation, inputs);
}

Value apply_to_elements(const CustomPasses& passes, const std::vector<Value>& inputs) {
  const Layout layout = inputs[0].layout().with_unreduced({});
  return apply_named("apply_elementwise", {std::vector(inputs.size(), layout), layout, inputs[0].shape(), passes},
                     inputs);
}

}  // namespace tessera::detail
