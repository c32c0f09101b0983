#include "tessera/quant/quantized_tensor.hpp"

#include "quant/quantize.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::detail {

void require_granularity(const Form& form, const Names& channels, const Names& tiled) {
  require(scales_rule(form.layout, channels, tiled), "quantize", {&form.layout});
  for (const Name& dim : tiled) {
    if (!form.extent(dim).ragged) continue;
    throw LayoutError(Fault::mismatched_extents,
                      "quantize of [" + to_string(form.layout) + "]: '" + to_string(dim) +
                          "' is ragged, so ranks cannot share its tiles. Tile another dimension.");
  }
}

Value in_codes_order(const Codes& codes, const Value& part) {
  return permuted(part, codes.values.layout().names() & part.layout().names());
}

std::vector<std::uint8_t> code_bytes(const Codes& codes) {
  const Array whole = gather(codes.values);
  std::vector<std::uint8_t> bytes(whole.size());
  codes.values.device().read(whole, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

Value einsum(const Value& a, const Codes& b, const Layout& out) {
  const Product product = plan_einsum(a, b.values, out);
  return reshard(run_product(product, a, b.values, as_operand(moved(b, product.b))), out);
}

Value einsum(const Codes& a, const Codes& b, const Layout& out) {
  const Product product = plan_einsum(a.values, b.values, out);
  const GemmOperand left = as_operand(moved(a, product.a));
  return moved(product.multiply(left, as_operand(moved(b, product.b)), product.result, DType::float32), out);
}

}  // namespace tessera::detail
