#include "tessera/tensor/vocabulary.hpp"

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {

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

}  // namespace tessera::detail
