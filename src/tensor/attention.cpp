#include "tessera/tensor/attention.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "tensor/kv_cache.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/sequence.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

void require_options(const Value& q, const Value& k, const AttentionOptions& options) {
  if (options.window && *options.window < 1) {
    throw InputError(
        fmt::format("attention: a window of {} shows no key. It counts the query's own; leave it unset for no window.",
                    *options.window));
  }
  if (options.soft_cap && (*options.soft_cap < 0 || !std::isnormal(*options.soft_cap))) {
    throw InputError(fmt::format(
        "attention: the soft cap must be positive and finite, not {}. Leave it unset for no cap.", *options.soft_cap));
  }
  if (options.query_segments && !options.segments)
    throw InputError("attention: query_segments are compared with the keys' ids. Give those as segments.");
  if (options.segments && !options.query_segments && !options.causal && q.shape()[1].size != k.shape()[1].size) {
    throw InputError(fmt::format(
        "attention: {} queries cannot take their segments from {} keys of another sequence. Give query_segments too.",
        q.shape()[1].size, k.shape()[1].size));
  }
}

void require_extents(const Value& q, const Value& k, const Value& v, bool causal) {
  const Dims in_q = sizes(q.shape());
  const Dims in_k = sizes(k.shape());
  const Dims in_v = sizes(v.shape());
  const bool keys_fit = in_k[0] == in_q[0] && (!causal || in_k[1] >= in_q[1]) && in_k[2] > 0 &&
                        in_q[2] % in_k[2] == 0 && in_k[3] == in_q[3];
  if (!keys_fit || in_v[0] != in_k[0] || in_v[1] != in_k[1] || in_v[2] != in_k[2]) {
    throw LayoutError(
        Fault::mismatched_extents,
        fmt::format("attention: the shapes {}, {} and {} do not fit. The keys need the queries' batch and "
                    "width, at least their length if causal, and a divisor of their heads; the values differ from "
                    "the keys only in width.",
                    to_string(in_q), to_string(in_k), to_string(in_v)));
  }
  // A query head finds its keys on its own rank only if the key heads are cut evenly, whatever their extent allows.
  require_fit("attention with keys", q.rank().mesh(), Layout().with_dim(k.layout().names()[2], q.layout().axes_at(2)),
              {in_k[2]});
}

/// Runs `whole` in parts, one for each entry of the KV cache, which the part's keys and values join first.
void attend_with_cache(const kernels::Attention& whole, const std::vector<CachedRows>& entries, const KvArrays& added,
                       Device& device) {
  std::vector<kernels::Attention> parts(entries.size(), whole);
  std::vector<std::pair<KvArrays, Array>> viewed;  // The cache may let go of arrays before the kernel has read them.
  viewed.reserve(entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const CachedRows& rows = entries[i];
    kernels::Attention& part = parts[i];
    const KvContext cached = append_to_kv_cache(rows, device, added, whole.keys_before);
    // cuDNN needs these aligned, which a slice of the whole would not be.
    const Array statistics = device.empty(DType::float32, part_for(rows, whole.log_sum_exp).shape);
    viewed.emplace_back(cached.arrays, statistics);
    part.q = part_for(rows, whole.q);
    part.out = part_for(rows, whole.out);
    part.log_sum_exp = statistics.view();
    if (whole.query_segments) part.query_segments = part_for(rows, *whole.query_segments);
    part.k = cached.arrays.keys.view();
    part.v = added.values ? cached.arrays.values.view() : part.k;
    part.segments = view_if_any(cached.arrays.segments);
    part.first_query += cached.earlier;
    part.filled_keys = cached.earlier + added.keys.shape()[1];
  }
  if (parts.size() == 1) device.run(parts[0]);
  if (parts.size() > 1) device.run(kernels::Merged<kernels::Attention>{parts});
}

}  // namespace

Value attention(const Value& queries, const Value& k, const Value& v, const AttentionOptions& options) {
  const Verdict verdict = rules::attention(queries.layout(), k.layout(), v.layout());
  if (!curable(verdict)) require(verdict, "attention", {&queries.layout(), &k.layout(), &v.layout()});
  require_same_rank("attention", queries, k);
  require_same_rank("attention", queries, v);
  const Value q =
      reshard(queries, queries.layout().without_axes(queries.layout().axes_at(3) | queries.layout().unreduced()));
  require_extents(q, k, v, options.causal);
  require_options(q, k, options);
  const Value keys = moved(k, shared_with(keys_for(q.layout(), k.layout()), q.layout()));
  const Value values = moved(v, shared_with(keys_for(q.layout(), v.layout()), q.layout()));

  Form result{&q.rank(),
              require(rules::attention(q.layout(), keys.layout(), values.layout()), "attention", {&q.layout()}),
              q.shape()};
  result.shape[3] = v.shape()[3];
  const Box box = q.form().box();
  const Array out = result.empty(q.dtype());
  const Array log_sum_exp = q.device().empty(DType::float32, {box.extents[0], box.extents[2], box.extents[1]});
  const Array segments = local_segments("attention", options.segments, keys);
  const Array query_segments =
      options.query_segments ? local_ids("attention", "query_segments", options.query_segments->untyped(), q) : Array();
  constexpr std::int64_t unlimited = kernels::Attention::unlimited;
  const std::int64_t reach = options.window ? std::min(*options.window - 1, unlimited) : unlimited;
  const kernels::Attention forward{
      .q = q.local().view(),
      .k = keys.local().view(),
      .v = values.local().view(),
      .out = out.view(),
      .log_sum_exp = log_sum_exp.view(),
      .segments = view_if_any(segments),
      .first_query = k.shape()[1].size - q.shape()[1].size + box.origin[1],
      .scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(q.shape()[3].size))),
      .keys_before = reach,
      .keys_after = options.causal ? 0 : reach,
      .soft_cap = options.soft_cap.value_or(0),
      .query_segments = view_if_any(query_segments)};
  if (options.cache != nullptr) {
    require_cacheable("attention", {}, {&q, &k, &v});
    const KvArrays added{keys.local(), &k == &v ? Array() : values.local(), segments};
    attend_with_cache(forward, next_cached_rows(*options.cache, q, out), added, q.device());
    return {result, out};
  }
  q.device().run(forward);

  const std::array operands{q.detached(), keys, values};
  const std::array viewed_by_forward{out, log_sum_exp, segments, query_segments};
  return record({result, out}, {&q, &k, &v},
                [forward, operands, viewed_by_forward](const Value& gradient, const Inputs& inputs) {
                  std::array<Array, 3> terms;
                  for (std::size_t i = 0; i < 3; ++i) terms[i] = operands[i].form().empty(operands[i].dtype());
                  gradient.device().run(kernels::AttentionGradient{forward, gradient.local().view(), terms[0].view(),
                                                                   terms[1].view(), terms[2].view()});
                  for (std::size_t i = 0; i < 3; ++i)
                    inputs.give(i, {operands[i].form().in(operands[i].layout().gradient()), terms[i]});
                });
}

}  // namespace tessera::detail
