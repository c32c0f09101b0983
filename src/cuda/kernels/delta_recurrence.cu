// The gated delta rule as a recurrence. A team keeps one column or one row of a head's state in registers, a pack for
// each member, and takes it through all positions. No state is stored for the gradient.

#include <string>

#include "cuda/delta_rule.hpp"
#include "cuda/kernels/loops.cuh"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

constexpr std::int64_t widest_head = std::int64_t{warp_size} * pack_size;

__device__ __forceinline__ float team_dot(const Team& team, const Pack& a, const Pack& b) {
  return team.reduce(fold(tabulate([&](int i) { return a[i] * b[i]; }), Plus()), Plus());
}

__device__ __forceinline__ Pack plus_scaled(const Pack& sum, const Pack& x, float factor) {
  return tabulate([&](int i) { return fmaf(x[i], factor, sum[i]); });
}

/// A member's pack of row `row` of rows of `width` elements.
template <class Source>
__device__ __forceinline__ Pack own_pack(const Source& source, std::int64_t row, std::int64_t width, const Team& team) {
  const std::int64_t first = std::int64_t{team.member} * pack_size;
  return first < width ? source.load(row * width + first, pack_count(first, width)) : Pack{};
}

template <class Target>
__device__ __forceinline__ void store_own(const Target& target, std::int64_t row, std::int64_t width, const Team& team,
                                          const Pack& x) {
  const std::int64_t first = std::int64_t{team.member} * pack_size;
  if (first < width) target.store(row * width + first, pack_count(first, width), x);
}

/// One position of one value head.
struct Step {
  std::int64_t value_row, key_row;
  float decay, beta;
  bool restarts;

  __device__ __forceinline__ Pack decayed(const Pack& state) const {
    return each(state, [this](float value) { return restarts ? 0 : value * decay; });
  }
};

struct Recurrence {
  std::int64_t batch, length, key_heads, heads, key_width, value_width;
  Floats q, k;  ///< Normalised, and `q` scaled.
  Floats log_decay, beta;
  const std::int32_t* segments;

  /// `sequence` counts the value heads of the whole batch.
  __device__ __forceinline__ Step step(std::int64_t sequence, std::int64_t position) const {
    const std::int64_t token = sequence / heads * length + position, head = sequence % heads;
    const std::int64_t row = token * heads + head;
    const bool restarts = segments != nullptr && position > 0 && segments[token] != segments[token - 1];
    return {row, token * key_heads + head / (heads / key_heads), expf(log_decay[row]), beta[row], restarts};
  }

  /// Calls `use(step, loaded)` for each position. What `load(step)` gives is fetched one position ahead.
  template <class Load, class Use>
  __device__ __forceinline__ void walk(std::int64_t sequence, bool backward, const Load& load, const Use& use) const {
    Step next = step(sequence, backward ? length - 1 : 0);
    auto loaded = load(next);
    for (std::int64_t done = 1; done <= length; ++done) {
      const Step now = next;
      const auto operands = loaded;
      if (done < length) {
        next = step(sequence, backward ? length - 1 - done : done);
        loaded = load(next);
      }
      use(now, operands);
    }
  }
};

/// What a team that has a column of the state reads at a position.
struct ColumnOperands {
  Pack q, k;
  float value;
};

/// What one that has a row reads.
struct RowOperands {
  Pack error, dupdate, grad;
  float q, k;
};

void normalize_heads(const View& heads, float factor, float epsilon, Floats out, const Context& context) {
  const std::int64_t width = heads.shape[3];
  const Reals x = heads;
  for_each_team(context, heads.size() / std::max<std::int64_t>(width, 1), width,
                [=] __device__(std::int64_t row, const Team& team) {
                  const Pack values = own_pack(x, row, width, team);
                  const float inverse_norm = 1 / sqrtf(team_dot(team, values, values) + epsilon);
                  store_own(out, row, width, team,
                            each(values, [=](float value) { return value * inverse_norm * factor; }));
                });
}

/// `units` gets the normalised `q` and `k`.
Recurrence prepare_recurrence(const kernels::DeltaRule& kernel, Array& units, const Context& context) {
  const Dims& keys = kernel.k.shape;
  const Dims& values = kernel.v.shape;
  if (std::max(keys[3], values[3]) > widest_head) {
    throw InputError("delta_rule: on a GPU a head has at most " + std::to_string(widest_head) + " elements, not " +
                     std::to_string(std::max(keys[3], values[3])));
  }
  units = context.device.empty(DType::float32, {2, kernel.k.size()});
  const Floats q = units.view().at(0), k = units.view().at(1);
  normalize_heads(kernel.q, kernel.scale, kernel.epsilon, q, context);
  normalize_heads(kernel.k, 1, kernel.epsilon, k, context);
  return {keys[0],
          keys[1],
          keys[2],
          values[2],
          keys[3],
          values[3],
          q,
          k,
          kernel.log_decay,
          kernel.beta,
          kernel.segments ? kernel.segments->data<std::int32_t>() : nullptr};
}

/// Writes the output, or with `only_errors` each position's `v - S^T k` instead.
void advance_columns(Recurrence r, Reals v, Floats states, Reals out, bool only_errors, const Context& context) {
  for_each_team(context, r.batch * r.heads * r.value_width, r.key_width,
                [=] __device__(std::int64_t item, const Team& team) {
                  const std::int64_t sequence = item / r.value_width, column = item % r.value_width;
                  const std::int64_t first = std::int64_t{team.member} * pack_size;
                  const std::int64_t stored_at = (sequence * r.key_width + first) * r.value_width + column;
                  const int stored = states.data != nullptr ? pack_count(first, r.key_width) : 0;
                  Pack state = stored > 0 ? states.load(stored_at, stored, r.value_width) : Pack{};
                  const auto load = [&](const Step& step) {
                    return ColumnOperands{own_pack(r.q, step.key_row, r.key_width, team),
                                          own_pack(r.k, step.key_row, r.key_width, team),
                                          v.at(step.value_row * r.value_width + column)};
                  };
                  r.walk(sequence, false, load, [&](const Step& step, const ColumnOperands& in) {
                    state = step.decayed(state);
                    const float error = in.value - team_dot(team, state, in.k);
                    state = plus_scaled(state, in.k, step.beta * error);
                    const float result = only_errors ? error : team_dot(team, state, in.q);
                    if (team.member == 0) out.set(step.value_row * r.value_width + column, result);
                  });
#pragma unroll
                  for (int i = 0; i < pack_size; ++i) {
                    if (i < stored) states[stored_at + i * r.value_width] = state[i];
                  }
                });
}

/// The gradients of each position's update, `beta (v - S^T k)`.
void retrace_columns(Recurrence r, Reals grad, Floats dupdates, const Context& context) {
  for_each_team(context, r.batch * r.heads * r.value_width, r.key_width,
                [=] __device__(std::int64_t item, const Team& team) {
                  const std::int64_t column = item % r.value_width;
                  Pack dstate{};
                  const auto load = [&](const Step& step) {
                    return ColumnOperands{own_pack(r.q, step.key_row, r.key_width, team),
                                          own_pack(r.k, step.key_row, r.key_width, team),
                                          grad.at(step.value_row * r.value_width + column)};
                  };
                  r.walk(item / r.value_width, true, load, [&](const Step& step, const ColumnOperands& in) {
                    dstate = plus_scaled(dstate, in.q, in.value);
                    const float dupdate = team_dot(team, dstate, in.k);
                    dstate = step.decayed(plus_scaled(dstate, in.k, -step.beta * dupdate));
                    if (team.member == 0) dupdates[step.value_row * r.value_width + column] = dupdate;
                  });
                });
}

/// The arrays between the passes of the gradient. `dq` and `dk` are of the normalised ones, for each value head.
struct DeltaTerms {
  Reals grad;
  Floats errors, dupdates, dq, dk;
};

/// With the updates and their gradients known, rows of the state are independent: once forward, and once backward.
void differentiate_rows(Recurrence r, DeltaTerms terms, const Context& context) {
  for_each_team(context, r.batch * r.heads * r.key_width, r.value_width,
                [=] __device__(std::int64_t item, const Team& team) {
                  const std::int64_t sequence = item / r.key_width, row = item % r.key_width;
                  const auto load = [&](const Step& step) {
                    return RowOperands{own_pack(terms.errors, step.value_row, r.value_width, team),
                                       own_pack(terms.dupdates, step.value_row, r.value_width, team),
                                       own_pack(terms.grad, step.value_row, r.value_width, team),
                                       r.q[step.key_row * r.key_width + row], r.k[step.key_row * r.key_width + row]};
                  };
                  Pack state{};
                  r.walk(sequence, false, load, [&](const Step& step, const RowOperands& in) {
                    state = step.decayed(state);
                    const float recalled = team_dot(team, state, in.dupdate);
                    state = plus_scaled(state, in.error, step.beta * in.k);
                    const float dq = team_dot(team, state, in.grad);
                    if (team.member != 0) return;
                    terms.dq[step.value_row * r.key_width + row] = dq;
                    terms.dk[step.value_row * r.key_width + row] = -step.beta * recalled;
                  });
                  Pack dstate{};
                  r.walk(sequence, true, load, [&](const Step& step, const RowOperands& in) {
                    dstate = plus_scaled(dstate, in.grad, in.q);
                    const float written = team_dot(team, dstate, in.error);
                    dstate = step.decayed(plus_scaled(dstate, in.dupdate, -step.beta * in.k));
                    if (team.member == 0) terms.dk[step.value_row * r.key_width + row] += step.beta * written;
                  });
                });
}

/// The gradient of a position's log decay exceeds that of the next by `q . dq - v . dv`.
void differentiate_gates(Recurrence r, DeltaTerms terms, const kernels::DeltaRuleGradient& kernel,
                         const Context& context) {
  const Reals v = kernel.forward.v, dv = kernel.dv;
  const Floats dlog_decay = kernel.dlog_decay, dbeta = kernel.dbeta;
  for_each_team(
      context, r.batch * r.heads * r.length, std::max(r.key_width, r.value_width),
      [=] __device__(std::int64_t item, const Team& team) {
        const Step step = r.step(item / r.length, item % r.length);
        const Pack dupdate = own_pack(terms.dupdates, step.value_row, r.value_width, team);
        store_own(dv, step.value_row, r.value_width, team, plus_scaled(Pack{}, dupdate, step.beta));
        const float read = team_dot(team, own_pack(r.q, step.key_row, r.key_width, team),
                                    own_pack(terms.dq, step.value_row, r.key_width, team));
        const float written = step.beta * team_dot(team, dupdate, own_pack(v, step.value_row, r.value_width, team));
        const float of_beta = team_dot(team, dupdate, own_pack(terms.errors, step.value_row, r.value_width, team));
        if (team.member != 0) return;
        dlog_decay[step.value_row] = read - written;
        dbeta[step.value_row] = of_beta;
      });
  for_each_index(context, r.batch * r.heads, [=] __device__(std::int64_t sequence) {
    double total = 0;
    for (std::int64_t position = r.length - 1; position >= 0; --position) {
      const Step step = r.step(sequence, position);
      // Where nothing of the state survives, the true sum is less than its rounding errors.
      total = step.restarts || position == 0 || step.decay < 0x1p-24F ? 0 : total + dlog_decay[step.value_row];
      dlog_decay[step.value_row] = static_cast<float>(total);
    }
  });
}

}  // namespace

void differentiate_norm(const View& heads, float factor, float epsilon, const View& all_terms, const View& out,
                        const Context& context) {
  if (heads.size() == 0) return;
  const std::int64_t width = heads.shape[3], members = all_terms.size() / heads.size();
  const Reals x = heads, dx = out;
  const Floats terms = all_terms;
  for_each_team(context, heads.size() / std::max<std::int64_t>(width, 1), width,
                [=] __device__(std::int64_t row, const Team& team) {
                  Pack dunit{};
                  for (std::int64_t member = 0; member < members; ++member) {
                    dunit = plus_scaled(dunit, own_pack(terms, row * members + member, width, team), factor);
                  }
                  const Pack values = own_pack(x, row, width, team);
                  const float inverse_norm = 1 / sqrtf(team_dot(team, values, values) + epsilon);
                  const Pack unit = plus_scaled(Pack{}, values, inverse_norm);
                  const Pack across = plus_scaled(dunit, unit, -team_dot(team, unit, dunit));
                  store_own(dx, row, width, team, plus_scaled(Pack{}, across, inverse_norm));
                });
}

void run_recurrence(const kernels::DeltaRule& kernel, const Context& context) {
  Array units;
  advance_columns(prepare_recurrence(kernel, units, context), kernel.v, kernel.state ? Floats(*kernel.state) : Floats(),
                  kernel.out, false, context);
}

void run_recurrence(const kernels::DeltaRuleGradient& kernel, const Context& context) {
  const kernels::DeltaRule& forward = kernel.forward;
  Array units;
  const Recurrence r = prepare_recurrence(forward, units, context);
  const Array like_values = context.device.empty(DType::float32, {2, forward.v.size()});
  const Array like_keys = context.device.empty(DType::float32, {2, forward.beta.size() * r.key_width});
  const DeltaTerms terms{kernel.grad, like_values.view().at(0), like_values.view().at(1), like_keys.view().at(0),
                         like_keys.view().at(1)};
  advance_columns(r, forward.v, {}, like_values.view().at(0), true, context);
  retrace_columns(r, terms.grad, terms.dupdates, context);
  differentiate_rows(r, terms, context);
  differentiate_gates(r, terms, kernel, context);
  differentiate_norm(forward.q, forward.scale, forward.epsilon, like_keys.view().at(0), kernel.dq, context);
  differentiate_norm(forward.k, 1, forward.epsilon, like_keys.view().at(1), kernel.dk, context);
}

}  // namespace tessera::detail::cuda
