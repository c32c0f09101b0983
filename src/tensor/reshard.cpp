#include "tessera/tensor/reshard.hpp"

#include <fmt/format.h>

#include "tensor/movement.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {
namespace {

void require_reachable(const Value& x, const Layout& to) {
  require(rules::reshard(x.layout(), to), "reshard", {&x.layout(), &to});
  require_fit("reshard to", x.rank().mesh(), to, x.shape());
}

Value started_move(const Value& x, const Layout& to) {
  return Value::lazy(x.form().in(to), x.dtype(), start_move(x, to));
}

}  // namespace

Value reshard(const Value& x, const Layout& to) {
  if (x.layout() == to) return x;
  require_reachable(x, to);
  Value result = record(moved(x, to), {&x}, pass_on);
  // A weight may be stored narrower than its gradient is kept.
  if (result.node()) result.node()->gradient_dtype = x.node()->gradient_dtype;
  return result;
}

std::function<Value()> start_reshard(const Value& x, const Layout& to) {
  require_reachable(x, to);
  return record_transfer(x, started_move(x, to), [back = x.layout().gradient()](const Value& gradient) {
    return started_move(gradient, back);
  });
}

Value checked(const Value& x, const Layout& expected) {
  if (x.layout() == expected) return x;
  throw LayoutError(x.layout().names() == expected.names() ? Fault::mismatched_sharding : Fault::mismatched_dimensions,
                    fmt::format("checked: the tensor lies as [{}], not as [{}]. Use reshard to move it.",
                                to_string(x.layout()), to_string(expected)));
}

Value rotate_shards(const Value& x, const Name& dim, int steps) {
  require(rules::rotate_shards(x.layout(), dim), "rotate_shards", {&x.layout()});
  const Mesh& mesh = x.rank().mesh();
  require_fit("rotate_shards", mesh, x.layout().select({dim}), {x.form().extent(dim).size});
  const Axes ring = x.layout().axes_of(dim);
  const int size = mesh.size_of(ring);
  const int ahead = (steps % size + size) % size;
  if (ahead == 0) return x;

  const int own = mesh.index_in_group(x.rank().index(), ring);
  const Array local = x.local();
  Communicator& communicator = x.rank().communicator();
  Transfer sending = communicator.send(local, ring, (own + ahead) % size);
  const Array received = communicator.receive(local.dtype(), local.shape(), ring, (own + size - ahead) % size).wait();
  sending.wait();
  return record({x.form(), received}, {&x}, [dim, ahead](const Value& gradient, const Inputs& inputs) {
    inputs.give(0, rotate_shards(gradient, dim, -ahead));
  });
}

}  // namespace tessera::detail
