#pragma once
// Into and out of a vocabulary, which may be split, evenly or not.

#include <cstdint>
#include <optional>

#include "tessera/layout/network_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value lookup(const Value& table, const Value& ids, DType dtype, std::int64_t padding_id);
Value cross_entropy(const Value& hidden, const Value& head, const Value& targets);

}  // namespace detail

/// The rows of `table` that `ids` name. Where the rows are split, the result is a pending sum. An id outside the table
/// is an `InputError`. Looking up `padding_id` adds nothing to the table's gradient.
template <Real T, Operand Table, class Ids>
auto lookup(const Table& table, const ShardedTensor<std::int32_t, Ids>& ids,
            std::optional<std::int64_t> padding_id = {}) {
  using Out = detail::Result<"lookup", rules::lookup, typename Table::spec, Ids>;
  return ShardedTensor<T, Out>(
      detail::trusted, detail::lookup(table.untyped(dtype_of<T>), ids.untyped(), dtype_of<T>, padding_id.value_or(-1)));
}

/// The summed cross-entropy of the logits `hidden * head` against `targets`; a negative target counts for nothing.
///
/// Logits exist a few rows at a time. The result is a pending sum over the axes that split the targets.
template <Real T, class Hidden, Operand Head, class Targets>
auto cross_entropy(const ShardedTensor<T, Hidden>& hidden, const Head& head,
                   const ShardedTensor<std::int32_t, Targets>& targets) {
  using Out = detail::Result<"cross_entropy", rules::cross_entropy, Hidden, typename Head::spec, Targets>;
  return ShardedTensor<float, Out>(
      detail::trusted, detail::cross_entropy(hidden.untyped(), head.untyped(dtype_of<T>), targets.untyped()));
}

}  // namespace tessera
