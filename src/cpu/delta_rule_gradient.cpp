// The gradient of the gated delta rule. The forward pass keeps nothing: a group replays it to find the state before
// each chunk, and then takes the chunks in reverse. delta_chunk.hpp has the names.

#include <algorithm>

#include "cpu/delta_chunk.hpp"
#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"

namespace tessera::detail::cpu {
namespace {

class DeltaBackward {
 public:
  static std::int64_t scratch_floats(const DeltaSizes& sizes) {
    const std::int64_t states = saved_states(sizes) + 1;  // With the running one.
    return DeltaChunk::scratch_floats(sizes) + cleared_floats(sizes) +
           sizes.members * (sizes.length * sizes.padded_value_dim + states * sizes.state_floats());
  }

  DeltaBackward(const kernels::DeltaRuleGradient& kernel, const DeltaSizes& sizes, std::int64_t group,
                ScratchCursor scratch)
      : kernel_(kernel),
        sizes_(sizes),
        chunk_(kernel.forward, sizes, group, scratch),
        math_(chunk_.math),
        dq_(scratch.take(sizes.rows, sizes.padded_key_dim)),
        dk_(scratch.take(sizes.rows, sizes.padded_key_dim)),
        dq_term_(scratch.take(sizes.rows, sizes.padded_key_dim)),
        dout_(scratch.take(sizes.rows, sizes.padded_value_dim)),
        dupdates_(scratch.take(sizes.rows, sizes.padded_value_dim)),
        values_(scratch.take(sizes.rows, sizes.padded_value_dim)),
        dmixing_(scratch.take(sizes.rows, sizes.padded_rows)),
        dinterference_(scratch.take(sizes.rows, sizes.padded_rows)),
        dquery_scores_(scratch.take(sizes.rows, sizes.padded_rows)),
        dkey_scores_(scratch.take(sizes.rows, sizes.padded_rows)),
        transposed_updates_(scratch.take(sizes.value_dim, sizes.padded_rows)),
        transposed_state_(scratch.take(sizes.value_dim, sizes.padded_key_dim)),
        running_(scratch.take(sizes.members, sizes.state_floats())),
        updates_(scratch.take(sizes.members * sizes.length, sizes.padded_value_dim)),
        saved_(scratch.take(sizes.members * saved_states(sizes), sizes.state_floats())) {
    std::fill_n(dq_.data, cleared_floats(sizes), 0.0F);
  }

  void run() {
    for (std::int64_t first = 0; first < sizes_.length; first = chunk_.span.end()) replay(chunk_.span_from(first));
    bool continues = false;
    for (std::int64_t end = sizes_.length; end > 0; end = chunk_.span.first) {
      differentiate(chunk_.span_until(end), continues);
      continues = !chunk_.span.restarts;
    }
  }

 private:
  using PerRow = DeltaChunk::PerRow;

  /// A chunk that does not restart begins at a multiple of the chunk length.
  static std::int64_t saved_states(const DeltaSizes& sizes) { return ceil_div(sizes.length, delta_chunk_length); }
  static std::int64_t cleared_floats(const DeltaSizes& sizes) {
    return sizes.rows * (3 * sizes.padded_key_dim + 3 * sizes.padded_value_dim + 4 * sizes.padded_rows) +
           sizes.value_dim * (sizes.padded_rows + sizes.padded_key_dim);
  }

  /// A member's state during the replay, and that state's gradient afterwards.
  PaddedRows running(std::int64_t member) const { return {running_.row(member), sizes_.padded_value_dim}; }
  PaddedRows state_before(std::int64_t member) const {
    return {saved_.row(chunk_.span.first / delta_chunk_length * sizes_.members + member), sizes_.padded_value_dim};
  }
  PaddedRows updates(std::int64_t member) const {
    return {updates_.row(member * sizes_.length + chunk_.span.first), updates_.stride};
  }
  float dot(const float* a, const float* b, std::int64_t count) const {
    return static_cast<float>(math_.dot(a, b, count));
  }

  void replay(const DeltaSpan& span) {
    chunk_.read_keys(span);
    chunk_.score(false);
    for (std::int64_t member = 0; member < sizes_.members; ++member) {
      if (!span.restarts) std::copy_n(running(member).data, sizes_.state_floats(), state_before(member).data);
      chunk_.read_gates(member);
      chunk_.weigh_keys();
      chunk_.recall(member, running(member));
      chunk_.solve(updates(member));
      chunk_.advance(updates(member), running(member));
    }
  }

  /// `continues` says that the next chunk starts from this one's state.
  void differentiate(const DeltaSpan& span, bool continues) {
    chunk_.read_keys(span);
    chunk_.score(true);
    for (const PaddedRows* sum : {&dq_, &dk_, &dquery_scores_, &dkey_scores_})
      std::fill(sum->data, sum->row(span.count), 0.0F);
    for (std::int64_t member = 0; member < sizes_.members; ++member) {
      chunk_.read_gates(member);
      chunk_.weigh_keys();
      chunk_.weigh_queries();
      chunk_.recall(member, state_before(member));
      dlog_decay_.fill(0);
      through_next_state(member, continues);
      through_updates(member);
      through_scores(member);
      if (!span.restarts) through_state(member);
      for (std::int64_t i = 0; i < span.count; ++i) {
        kernel_.dlog_decay.data<float>()[chunk_.value_row(i, member)] = dlog_decay_[i];
        kernel_.dbeta.data<float>()[chunk_.value_row(i, member)] = dbeta_[i];
      }
    }
    chunk_.multiply(dquery_scores_, span.count, chunk_.k, dq_, true);
    chunk_.add_transposed_product(dquery_scores_, span.count, chunk_.q, dk_);
    chunk_.multiply(dkey_scores_, span.count, chunk_.k, dk_, true);
    chunk_.add_transposed_product(dkey_scores_, span.count, chunk_.k, dk_);
    through_normalization(chunk_.q, chunk_.q_factors, kernel_.forward.scale, dq_, kernel_.dq);
    through_normalization(chunk_.k, chunk_.k_factors, 1, dk_, kernel_.dk);
  }

  void transpose_state(const PaddedRows& state) const {
    chunk_.tiles.transpose(state.data, state.stride, transposed_state_.data, transposed_state_.stride, sizes_.key_dim,
                           sizes_.value_dim);
  }

  /// Starts `dupdates_`.
  void through_next_state(std::int64_t member, bool continues) {
    const std::int64_t count = chunk_.span.count;
    const PaddedRows dstate = running(member);
    if (!continues) {
      std::fill_n(dstate.data, sizes_.state_floats(), 0.0F);
      std::fill(dupdates_.data, dupdates_.row(count), 0.0F);
      return;
    }
    chunk_.multiply(chunk_.k, sizes_.key_dim, dstate, dupdates_, false);
    chunk_.decay_to_end(dupdates_, dupdates_);
    chunk_.decay_to_end(updates(member), values_);
    transpose_state(dstate);
    chunk_.multiply(values_, sizes_.value_dim, transposed_state_, dk_, true);

    // A position's decay acts on the old state and on every update before its own.
    float earlier = 0;
    for (std::int64_t row = 0; !chunk_.span.restarts && row < sizes_.key_dim; ++row)
      earlier += dot(state_before(member).row(row), dstate.row(row), sizes_.value_dim);
    earlier *= chunk_.kept[count - 1];
    for (std::int64_t i = 0; i < count; ++i) {
      dlog_decay_[i] = earlier;
      earlier += dot(updates(member).row(i), dupdates_.row(i), sizes_.value_dim);
    }
  }

  /// Leaves in `dupdates_` the gradient of the right-hand side that U was solved from, and writes dv.
  void through_updates(std::int64_t member) {
    const std::int64_t count = chunk_.span.count, width = sizes_.value_dim;
    const View& grad = kernel_.grad;
    for (std::int64_t i = 0; i < count; ++i)
      widen(grad.data() + chunk_.value_row(i, member) * width * size_of(grad.dtype), grad.dtype, dout_.row(i), width);
    chunk_.add_transposed_product(chunk_.mixing, count, dout_, dupdates_);
    const PaddedRows& interference = chunk_.interference;
    for (std::int64_t i = count - 1; i-- > 0;) {
      chunk_.tiles.multiply({1, count - 1 - i, dupdates_.stride, interference.row(i + 1) + i, 0, interference.stride,
                             dupdates_.row(i + 1), dupdates_.stride, dupdates_.row(i), 0, true});
    }
    for (std::int64_t i = 0; i < count; ++i) {
      dbeta_[i] = dot(dupdates_.row(i), chunk_.errors.row(i), width);
      math_.affine(dupdates_.row(i), chunk_.beta[i], 0, values_.row(i), values_.stride);
      write_floats(kernel_.dv, chunk_.value_row(i, member) * width, width, values_.row(i));
    }
  }

  /// Through the two matrices in which positions of the chunk meet.
  void through_scores(std::int64_t member) {
    const std::int64_t count = chunk_.span.count;
    chunk_.tiles.transpose(updates(member).data, updates_.stride, transposed_updates_.data, transposed_updates_.stride,
                           count, sizes_.value_dim);
    chunk_.multiply(dout_, sizes_.value_dim, transposed_updates_, dmixing_, false);
    chunk_.multiply(dupdates_, sizes_.value_dim, transposed_updates_, dinterference_, false);

    // The decay of position i lies between each j < i and each row from i on. `later` sums those rows for each j.
    PerRow later{};
    for (std::int64_t i = count; i-- > 0;) {
      const float *decay = chunk_.decay.row(i), *query_scores = chunk_.query_scores.row(i);
      const float *key_scores = chunk_.key_scores.row(i), *dmixing = dmixing_.row(i);
      const float* dinterference = dinterference_.row(i);
      float *dquery_scores = dquery_scores_.row(i), *dkey_scores = dkey_scores_.row(i);
      const float beta = chunk_.beta[i];
      float dbeta = 0, crossing = 0;
#pragma omp simd reduction(+ : dbeta, crossing)
      for (std::int64_t j = 0; j < i; ++j) {
        const float dquery = dmixing[j] * decay[j], dweighted = -dinterference[j] * decay[j], dkey = dweighted * beta;
        dquery_scores[j] += dquery;
        dkey_scores[j] += dkey;
        dbeta += dweighted * key_scores[j];
        later[j] += dquery * query_scores[j] + dkey * key_scores[j];
        crossing += later[j];
      }
      dquery_scores[i] += dmixing[i];
      dbeta_[i] += dbeta;
      dlog_decay_[i] += crossing;
    }
  }

  /// Through Q S and K S. Moves the state's gradient to before the chunk.
  void through_state(std::int64_t member) {
    const std::int64_t count = chunk_.span.count;
    for (std::int64_t i = 0; i < count; ++i) {
      math_.affine(dout_.row(i), chunk_.kept[i], 0, dout_.row(i), dout_.stride);
      math_.affine(values_.row(i), -chunk_.kept[i], 0, values_.row(i), values_.stride);
    }
    transpose_state(state_before(member));
    chunk_.multiply(dout_, sizes_.value_dim, transposed_state_, dq_term_, false);
    chunk_.multiply(values_, sizes_.value_dim, transposed_state_, dk_, true);
    math_.add_scaled(dq_term_.data, 1, dq_.data, count * dq_.stride);
    float later = 0;
    for (std::int64_t i = count; i-- > 0;) {
      later += dot(chunk_.q.row(i), dq_term_.row(i), sizes_.key_dim) +
               dot(values_.row(i), chunk_.recalled.row(i), sizes_.value_dim);
      dlog_decay_[i] += later;
    }
    chunk_.add_transposed_product(chunk_.q, sizes_.key_dim, dout_, running(member), &chunk_.kept[count - 1]);
    chunk_.add_transposed_product(chunk_.k, sizes_.key_dim, values_, running(member));
  }

  /// `normalized` is `factors` times the operand, which makes its rows about `gain` long.
  void through_normalization(const PaddedRows& normalized, const PerRow& factors, float gain, const PaddedRows& grad,
                             const View& to) const {
    const std::int64_t width = sizes_.key_dim;
    for (std::int64_t i = 0; i < chunk_.span.count; ++i) {
      const float along = gain == 0 ? 0 : dot(normalized.row(i), grad.row(i), width) / (gain * gain);
      math_.add_scaled(normalized.row(i), -along, grad.row(i), width);
      math_.affine(grad.row(i), factors[i], 0, grad.row(i), width);
      write_floats(to, chunk_.key_row(i) * width, width, grad.row(i));
    }
  }

  const kernels::DeltaRuleGradient& kernel_;
  const DeltaSizes& sizes_;
  DeltaChunk chunk_;
  const RowMath& math_;
  PaddedRows dq_, dk_, dq_term_;
  PaddedRows dout_, dupdates_;
  PaddedRows values_;  ///< Holds in turn the decayed updates, dv, and the gradient of K S.
  PaddedRows dmixing_, dinterference_, dquery_scores_, dkey_scores_;
  PaddedRows transposed_updates_, transposed_state_;
  PaddedRows running_, updates_, saved_;
  PerRow dlog_decay_{}, dbeta_{};
};

}  // namespace

void run(const kernels::DeltaRuleGradient& kernel, const Context& context) {
  const DeltaSizes sizes(kernel.forward, context);
  if (sizes.length == 0) return;
  const ThreadScratch scratch(context, DeltaBackward::scratch_floats(sizes));
  for_each_uneven_task(context, sizes.useful_threads(context), sizes.groups, [&](std::int64_t group, int thread) {
    DeltaBackward(kernel, sizes, group, ScratchCursor(scratch.of(thread))).run();
  });
}

}  // namespace tessera::detail::cpu
