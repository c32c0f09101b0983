#pragma once
// Into and out of a vocabulary, which may be split, evenly or not.

#include <cstdint>

#include "tessera/layout/network_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value lookup(const Value& table, const Value& ids, DType dtype);
Value cross_entropy(const Value& hidden, const Value& head, const Value& targets);

}  // namespace detail

/// The rows of `table` that `ids` name. Where the rows are split, the result is a pending sum. An id outside the table
/// is an `InputError`.
template <Real T, Operand Table, class Ids>
auto lookup(const Table& table, const ShardedTensor<std::int32_t, Ids>& ids) {
  using Out = detail::Result<"lookup", rules::lookup, typename Table::spec, Ids>;
  return ShardedTensor<T, Out>(detail::lookup(table.untyped(dtype_of<T>), ids.untyped(), dtype_of<T>));
}

/// The summed cross-entropy of the logits `hidden * head` against `targets`; a negative target counts for nothing.
///
/// Logits exist a few rows at a time. The result is a pending sum over the axes that split the targets.
template <Real T, class Hidden, Operand Head, class Targets>
auto cross_entropy(const ShardedTensor<T, Hidden>& hidden, const Head& head,
                   const ShardedTensor<std::int32_t, Targets>& targets) {
  using Out = detail::Result<"cross_entropy", rules::cross_entropy, Hidden, typename Head::spec, Targets>;
  return ShardedTensor<float, Out>(
      detail::cross_entropy(hidden.untyped(), head.untyped(dtype_of<T>), targets.untyped()));
}

}  // namespace tessera
