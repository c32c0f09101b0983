#include "parameter/adapter.hpp"

#include "tessera/tensor/einsum.hpp"
#include "tessera/tensor/elementwise.hpp"

namespace tessera::detail {

std::string module_path(std::string_view weight) {
  constexpr std::string_view leaf = ".weight";
  if (weight == leaf.substr(1)) return "";
  return std::string(weight.substr(0, weight.size() - (weight.ends_with(leaf) ? leaf.size() : 0)));
}

std::string factor_path(std::string_view weight, char factor) {
  const std::string module = module_path(weight);
  return module + (module.empty() ? "lora_" : ".lora_") + factor + ".weight";
}

Layout factor_layout(const AnyParameter& factor, const Layout& in_use) {
  Layout layout;
  for (const Name& dim : factor.layout().names())
    layout = layout.with_dim(dim, in_use.has(dim) ? in_use.axes_of(dim) : Axes());
  return layout.with_reduced(in_use.axes() - layout.axes());
}

Value update_of(const Adapter& adapter, const Layout& layout) {
  const auto in_use = [&](const AnyParameter& factor) {
    return weight_tensor(factor.state(), factor_layout(factor, layout), DType::float32);
  };
  return einsum(affine(in_use(adapter.b), static_cast<float>(adapter.spec.scale()), 0), in_use(adapter.a), layout);
}

Value with_update(const Adapter& adapter, const Value& weights) {
  return binary(BinaryOp::add, cast(weights, DType::float32), update_of(adapter, weights.layout()));
}

}  // namespace tessera::detail
