#include "tessera/tensor/vocabulary.hpp"

#include <algorithm>
#include <array>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {
namespace {

/// Enough rows to keep the products efficient, and otherwise no more logits than the device likes.
std::int64_t rows_per_chunk(const Device& device, std::int64_t vocabulary) {
  return std::max<std::int64_t>(128, device.preferences().logits_at_once / std::max<std::int64_t>(vocabulary, 1));
}

/// A rank's summed loss, and its gradients if they have room.
struct LossParts {
  Array total, dhidden, dhead;
};

/// The gradients are taken while each chunk's logits exist. That spares computing the logits a second time.
void run_chunks(const Value& hidden, const Value& head, const Value& targets, const LossParts& parts) {
  Device& device = hidden.device();
  const Array weights = head.local();
  const std::int64_t rows = element_count(targets.form().box().extents);
  const std::int64_t width = weights.shape()[1];
  const Array inputs = hidden.local().reshaped({rows, width});
  const Array ids = targets.local().reshaped({rows});
  const Axes vocabulary_axes = head.layout().axes_at(0);
  const std::int64_t shards = hidden.rank().mesh().size_of(vocabulary_axes);
  const std::int64_t vocabulary = head.shape()[0].size;
  const std::int64_t first_id = head.form().box().origin[0];
  const std::int64_t chunk = rows_per_chunk(device, vocabulary / shards);

  const Array losses = device.empty(DType::float32, {rows});
  const Array room = device.empty(DType::float32, {std::min(chunk, rows), weights.shape()[0]});
  const bool narrows = inputs.dtype() == DType::bfloat16 && (parts.dhidden || parts.dhead);
  const Array narrow_room = narrows ? device.empty(DType::bfloat16, room.shape()) : room;
  for (std::int64_t first = 0; first == 0 || first < rows; first += chunk) {
    const std::int64_t count = std::min(chunk, rows - first);
    const View x = inputs.view().slice(0, first, count);
    const View wanted = ids.view().slice(0, first, count);
    const View logits = room.view().slice(0, 0, count);
    device.run(kernels::Gemm{{x}, {weights.view().transposed()}, logits});

    const Array own = device.empty(DType::float32, {count, 2});
    device.run(kernels::LogSumExp{logits, wanted, own.view(), first_id, vocabulary});
    const Array all = hidden.rank().communicator().all_gather(own, vocabulary_axes).wait();
    device.run(kernels::CrossEntropy{logits, wanted, all.view({shards, count, 2}), losses.view().slice(0, first, count),
                                     first_id, parts.dhidden || parts.dhead});
    const View dlogits = narrow_room.view().slice(0, 0, count);
    if (narrows) device.run(kernels::Copy{logits, dlogits});
    if (parts.dhidden) {
      device.run(kernels::Gemm{{dlogits}, {weights.view()}, parts.dhidden.view({rows, width}).slice(0, first, count)});
    }
    if (parts.dhead) device.run(kernels::Gemm{{dlogits.transposed()}, {x}, parts.dhead.view(), first > 0});
  }
  device.run(kernels::Reduce{Reduction::sum, losses.view({1, rows, 1}), parts.total.view({1, 1})});
}

}  // namespace

Value lookup(const Value& table, const Value& ids, DType dtype, std::int64_t padding_id) {
  const Verdict verdict = rules::lookup(table.layout(), ids.layout());
  if (!curable(verdict)) require(verdict, "lookup", {&table.layout(), &ids.layout()});
  require_same_rank("lookup", table, ids);
  const Value wanted = moved(ids, ids.layout().unmarked());
  const Value rows = moved(table, shared_with(table.layout().without_axes(wanted.layout().axes()), wanted.layout()));
  Form result{&ids.rank(),
              require(rules::lookup(rows.layout(), wanted.layout()), "lookup", {&table.layout(), &ids.layout()}),
              ids.shape()};
  result.shape.push_back(table.shape()[1]);

  const Array flat_ids = wanted.local().flat_part(0, wanted.local().size());
  const Box box = rows.form().box();
  const Dims matrix{flat_ids.size(), box.extents[1]};
  const Array out = result.empty(dtype);
  result.device().run(
      kernels::Lookup{rows.local().view(), flat_ids.view(), out.view(matrix), box.origin[0], table.shape()[0].size});

  const Form partial = rows.form().in(rows.layout().gradient());
  return record({result, out}, {&table}, [=](const Value& gradient, const Inputs& inputs) {
    const Array dtable = partial.device().full(DType::float32, box.extents, 0);
    partial.device().run(kernels::LookupGradient{gradient.local().view(matrix), flat_ids.view(), dtable.view(),
                                                 box.origin[0], padding_id});
    inputs.give(0, {partial, dtable});
  });
}

Value cross_entropy(const Value& hidden, const Value& head, const Value& targets) {
  const Verdict verdict = rules::cross_entropy(hidden.layout(), head.layout(), targets.layout());
  if (!curable(verdict)) require(verdict, "cross_entropy", {&hidden.layout(), &head.layout(), &targets.layout()});
  joined("cross_entropy", hidden, head, {});
  joined("cross_entropy", hidden, targets, {});

  const Layout rows = hidden.layout().select(targets.layout().names());
  const Name& width = head.layout().names()[1];
  const Layout columns = head.layout().with_axes(width, {}).unmarked().without_axes(rows.axes());
  const Value x = moved(hidden, shared_with(rows.with_dim(width), columns));
  const Value w = moved(head, shared_with(columns, rows));
  const Form result{&hidden.rank(), Layout().with_unreduced(rows.axes()), {}};
  const LossParts parts{result.empty(DType::float32), is_recorded(hidden) ? x.form().empty(DType::float32) : Array(),
                        is_recorded(head) ? w.form().empty(DType::float32) : Array()};
  run_chunks(x, w, moved(targets, rows), parts);

  const std::array forms{x.form().in(x.layout().gradient()), w.form().in(w.layout().gradient())};
  return record({result, parts.total}, {&hidden, &head}, [parts, forms](const Value& gradient, const Inputs& inputs) {
    const Array factor = gradient.local();
    for (std::size_t i = 0; i < 2; ++i) {
      if (!inputs.wants(i)) continue;
      const Array& term = i == 0 ? parts.dhidden : parts.dhead;
      gradient.device().run(kernels::Binary{kernels::BinaryOp::multiply, term.view(),
                                            broadcast(factor, {}, forms[i].layout.names(), term.shape()), term.view()});
      inputs.give(i, {forms[i], term});
    }
  });
}

}  // namespace tessera::detail
