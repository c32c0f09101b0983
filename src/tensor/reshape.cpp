#include "tessera/tensor/reshape.hpp"

#include <fmt/format.h>

#include <numeric>
#include <vector>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/reinterpret.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/einsum.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

/// `x` with `dims` whole on every rank. In explicit mode they already are.
Value gathered(const Value& x, const Names& dims) {
  return reshard(x, x.layout().without_axes(x.layout().axes_of_all(dims)));
}

/// `shape` with `count` extents from `first` replaced by `others`.
Shape replaced(Shape shape, std::size_t first, std::size_t count, const Shape& others) {
  for (std::size_t i = 0; i < count; ++i) shape.erase(first);
  for (std::size_t i = 0; i < others.size(); ++i) shape.insert(first + i, others[i]);
  return shape;
}

bool is_even(const Form& form, const Name& dim) {
  return form.extent(dim).size % form.rank->mesh().size_of(form.layout.axes_of(dim)) == 0;
}

/// A regrouping keeps each rank's elements only if the shards of the major part are equal.
void require_even(std::string_view operation, const Form& form, const Name& major) {
  const Axes axes = form.layout.axes_of(major);
  const int shards = form.rank->mesh().size_of(axes);
  if (is_even(form, major)) return;
  throw LayoutError(
      Fault::unshardable_reshape,
      fmt::format("{} [{}]: the first part '{}' has the extent {}, which {} shards over {} do not divide. "
                  "Reshard first, or put a larger part first.",
                  operation, to_string(form.layout), to_string(major), form.extent(major).size, shards,
                  to_string(axes)),
      axes & form.rank->mesh().active_axes());
}

void require_regular(std::string_view operation, const Value& x, const Names& dims) {
  for (const Name& dim : dims) {
    if (!x.form().extent(dim).ragged) continue;
    throw LayoutError(Fault::unshardable_reshape, fmt::format("{} of [{}]: '{}' is ragged. Combine the rows first.",
                                                              operation, to_string(x.layout()), to_string(dim)));
  }
}

Array copy_of(Device& device, const View& elements) {
  Array copy = device.empty(elements.dtype, elements.shape);
  device.run(kernels::Copy{elements, copy.view()});
  return copy;
}

/// Gives each rank the whole of the head that it holds a part of.
Value copy_heads(const Value& x, const Form& result, const Name& whole, std::int64_t heads) {
  const Form from = x.form();
  const Axes axes = from.layout.axes_of(whole);
  const BoxOfRank shard = [from](int rank) { return shard_of(from.rank->mesh(), rank, from.layout, from.shape); };
  const BoxOfRank head = [shard, dim = from.layout.names().find(whole),
                          width = from.extent(whole).size / heads](int rank) {
    Box box = shard(rank);
    box.origin[dim] -= box.origin[dim] % width;
    box.extents[dim] = width;
    return box;
  };
  const Array copies = start_exchange(x.rank(), x.local(), axes, shard, head)();
  return record({result, copies}, {&x}, [from, axes, shard, head](const Value& gradient, const Inputs& inputs) {
    inputs.give(0,
                {from.in(from.layout.gradient()), start_exchange(*from.rank, gradient.local(), axes, head, shard)()});
  });
}

/// Where shards and heads do not nest, every rank gathers all the heads and picks its own.
Value select_heads(const Value& x, const Form& result, const Name& whole, const Names& parts, std::int64_t heads) {
  const Axes axes = x.layout().axes_of(whole);
  const Value all = split(reshard(x, x.layout().without_axes(axes).with_reduced(x.layout().reduced() | axes)), whole,
                          {whole, parts[1]}, {heads, result.extent(parts[1])});
  const std::int64_t copies = result.extent(parts[0]).size;
  std::vector<float> picks(copies * heads, 0);
  for (std::int64_t copy = 0; copy < copies; ++copy) picks[copy * heads + copy * heads / copies] = 1;
  const Form picker{&x.rank(), Layout().with_dim(parts[0], axes).with_dim("picked_head"), {copies, heads}};
  return einsum(rename(all, whole, "picked_head"), distribute(picker, DType::float32, std::as_bytes(std::span(picks))),
                result.layout);
}

}  // namespace

Value reinterpret(const Value& x, const Form& form) {
  const Value result = x.is_lazy() && form.shape == x.shape()
                           ? Value::lazy(form, x.dtype(), [x = x.detached()] { return x.local(); })
                           : Value(form, x.local());
  return record(result, {&x}, [before = x.form()](const Value& gradient, const Inputs& inputs) {
    inputs.give(0, {before.in(before.layout.gradient()), gradient.local()});
  });
}

Value transpose(const Value& x, const Names& order) {
  require(rules::transpose(x.layout(), order), "transpose", {&x.layout()});
  return record(permuted(x, order), {&x}, [before = x.layout().names()](const Value& gradient, const Inputs& inputs) {
    inputs.give(0, permuted(gradient, before));
  });
}

Value rename(const Value& x, const Name& from, const Name& to) {
  return reinterpret(x, {&x.rank(), require(rules::rename(x.layout(), from, to), "rename", {&x.layout()}), x.shape()});
}

Value split(const Value& x, const Name& whole, const Names& parts, const Shape& extents, bool automatic) {
  const Layout out = require(rules::split(x.layout(), whole, parts), "split", {&x.layout()});
  require_fit("split into", x.rank().mesh(), Layout(parts), extents);
  if (element_count(sizes(extents)) != x.form().extent(whole).size) {
    throw LayoutError(
        Fault::mismatched_extents,
        fmt::format("split of [{}]: the extents {} do not multiply to the {} of '{}'.", to_string(x.layout()),
                    to_string(sizes(extents)), x.form().extent(whole).size, to_string(whole)));
  }
  require_regular("split", x, {whole});
  const Form form{&x.rank(), out, replaced(x.shape(), x.layout().names().find(whole), 1, extents)};
  if (automatic && !is_even(form, parts[0])) return split(gathered(x, {whole}), whole, parts, extents);
  require_even("split to", form, parts[0]);
  return reinterpret(x, form);
}

Value split_heads(const Value& x, const Name& whole, const Names& parts, std::int64_t heads) {
  const Layout out = require(rules::split_heads(x.layout(), whole, parts), "split_heads", {&x.layout()});
  const std::int64_t extent = x.form().extent(whole).size;
  if (heads < 1 || extent % heads != 0 || extent == 0) {
    throw LayoutError(Fault::mismatched_extents,
                      fmt::format("split_heads of [{}]: the {} of '{}' do not make {} heads.", to_string(x.layout()),
                                  extent, to_string(whole), heads));
  }
  const Mesh& mesh = x.rank().mesh();
  const int shards = mesh.size_of(x.layout().axes_of(whole));
  if (heads % shards == 0) return split(x, whole, parts, {heads, extent / heads});
  const Shape shape = replaced(x.shape(), x.layout().names().find(whole), 1, {std::lcm(heads, shards), extent / heads});
  if (shards % heads == 0 && extent % shards == 0) return copy_heads(x, {&x.rank(), out, shape}, whole, heads);
  return select_heads(x, {&x.rank(), out, shape}, whole, parts, heads);
}

Value merge(const Value& operand, const Names& parts, const Name& whole, bool automatic) {
  const Value x =
      curable(rules::merge(operand.layout(), parts, whole)) ? gathered(operand, parts - Names{parts[0]}) : operand;
  const Layout out = require(rules::merge(x.layout(), parts, whole), "merge", {&x.layout()});
  require_regular("merge", x, parts);
  if (automatic && !is_even(x.form(), parts[0])) return merge(gathered(x, parts), parts, whole);
  require_even("merge of", x.form(), parts[0]);
  const Shape merged = x.form().in(Layout(parts)).shape;
  const Extent extent(element_count(sizes(merged)), merged[0].uneven);
  return reinterpret(x,
                     {&x.rank(), out, replaced(x.shape(), x.layout().names().find(parts[0]), parts.size(), {extent})});
}

Value concatenate(const Value& first, const Value& second, const Name& dim) {
  const Value a = gathered(first, {dim});
  const bool differs = curable(rules::concatenate(a.layout(), second.layout(), dim));
  const Value b = differs ? reshard(second, a.layout()) : second;
  require(rules::concatenate(a.layout(), b.layout(), dim), "concatenate", {&first.layout(), &second.layout()});
  require_same_rank("concatenate", a, b);

  const std::size_t index = a.layout().names().find(dim);
  const std::int64_t in_a = a.shape()[index].size;
  const std::int64_t in_b = b.shape()[index].size;
  Form form = a.form();
  form.shape[index].size = in_b;
  if (form.shape != b.shape()) {
    throw LayoutError(
        Fault::mismatched_extents,
        fmt::format("concatenate of [{}]: the shapes {} and {} differ in more than '{}'.", to_string(a.layout()),
                    to_string(sizes(a.shape())), to_string(sizes(b.shape())), to_string(dim)));
  }
  form.shape[index].size = in_a + in_b;
  const Array out = form.empty(a.dtype());
  a.device().run(kernels::Copy{a.local().view(), out.view().slice(index, 0, in_a)});
  a.device().run(kernels::Copy{b.local().view(), out.view().slice(index, in_a, in_b)});
  return record({form, out}, {&a, &b}, [dim, in_a, in_b](const Value& gradient, const Inputs& inputs) {
    if (inputs.wants(0)) inputs.give(0, slice(gradient, dim, 0, in_a));
    if (inputs.wants(1)) inputs.give(1, slice(gradient, dim, in_a, in_b));
  });
}

Value slice(const Value& operand, const Name& dim, std::int64_t first, std::int64_t count) {
  const Value x = gathered(operand, {dim});
  require(rules::slice(x.layout(), dim), "slice", {&x.layout()});
  const std::size_t index = x.layout().names().find(dim);
  if (first < 0 || count < 0 || count > x.shape()[index].size - first) {
    throw LayoutError(Fault::mismatched_extents,
                      fmt::format("slice of [{}]: {} positions from {} are not within the {} of '{}'.",
                                  to_string(x.layout()), count, first, x.shape()[index].size, to_string(dim)));
  }
  Form form = x.form();
  form.shape[index].size = count;
  const Array part = copy_of(x.device(), x.local().view().slice(index, first, count));
  return record({form, part}, {&x},
                [whole = x.form(), index, first, count](const Value& gradient, const Inputs& inputs) {
                  const Array padded = whole.device().full(gradient.dtype(), whole.box().extents, 0);
                  whole.device().run(kernels::Copy{gradient.local().view(), padded.view().slice(index, first, count)});
                  inputs.give(0, {whole.in(whole.layout.gradient()), padded});
                });
}

}  // namespace tessera::detail
