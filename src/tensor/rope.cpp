#include "tensor/rope.hpp"

#include <fmt/format.h>

#include "tensor/local.hpp"
#include "tensor/sequence.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {

Rotation::Rotation(const Value& x, const Value& frequencies, const RopeOptions& options)
    : frequencies_(frequencies.local()),
      first_position_(options.first_position + x.form().box().origin[1]),
      amplitude_(options.amplitude),
      interleaved_(options.interleaved) {
  require_same_rank("rope", x, frequencies);
  if (2 * frequencies.shape()[0].size > x.shape()[3].size) {
    throw LayoutError(Fault::mismatched_extents,
                      fmt::format("rope of [{}]: {} pairs do not fit in the width {}.", to_string(x.layout()),
                                  frequencies.shape()[0].size, x.shape()[3].size));
  }
  if (is_recorded(frequencies)) throw InputError("rope: the frequencies get no gradient. Detach them.");
  if (options.positions && options.first_position != 0)
    throw InputError("rope: both positions and a first_position were given. Add it to the positions instead.");
  if (options.positions) positions_ = local_ids("rope", "positions", options.positions->untyped(), x);
}

kernels::Rope Rotation::kernel(const Array& in, const Array& out, bool inverse) const {
  return {in.view(),    out.view(), frequencies_.view(),    first_position_, amplitude_,
          interleaved_, inverse,    view_if_any(positions_)};
}

Value rope(const Value& operand, const Value& frequencies, const RopeOptions& options) {
  const Layout& layout = operand.layout();
  const Value x = curable(rules::rope(layout)) ? reshard(operand, layout.without_axes(layout.axes_at(3))) : operand;
  require(rules::rope(x.layout()), "rope", {&layout});
  const auto rotate = [rotation = Rotation(x, frequencies, options)](const Value& in, bool inverse) {
    const Array elements = in.local(), out = in.form().empty(in.dtype());
    in.device().run(rotation.kernel(elements, out, inverse));
    return Value(in.form(), out);
  };
  return record(rotate(x, false), {&x},
                [rotate](const Value& gradient, const Inputs& inputs) { inputs.give(0, rotate(gradient, true)); });
}

}  // namespace tessera::detail
