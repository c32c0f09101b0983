// The losses of tensor/vocabulary.hpp, which make the logits a chunk of rows at a time.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/vocabulary.hpp"

namespace tessera::detail {
namespace {

/// The two operands of the logits, where each rank can multiply its tokens by its shard of the vocabulary.
struct LogitOperands {
  Value hidden, head;

  LogitOperands(const Value& any_hidden, const Value& any_head, const Layout& tokens, const Axes& vocabulary_axes)
      : hidden(moved(any_hidden, tokens.with_dim(any_head.layout().names()[1]).with_reduced(vocabulary_axes))),
        head(moved(any_head, Layout(any_head.layout().names())
                                 .with_axes(any_head.layout().names()[0], vocabulary_axes)
                                 .with_reduced(tokens.axes()))) {}
  /// The tokens stay split as they are in `any_hidden`, and the vocabulary keeps whatever axes that leaves it.
  LogitOperands(const Value& any_hidden, const Value& any_head)
      : LogitOperands(any_hidden, any_head, tokens_of(any_hidden),
                      any_head.layout().axes_at(0) - tokens_of(any_hidden).axes()) {}

  static Layout tokens_of(const Value& hidden) {
    const Names& names = hidden.layout().names();
    return hidden.layout().select(names - Names{names.back()});
  }
  /// The form of something that has one element for each token.
  Form tokens() const { return hidden.form().in(tokens_of(hidden)); }
  Axes vocabulary_axes() const { return head.layout().axes_at(0); }
  std::int64_t rows() const { return element_count(tokens().box().extents); }
  std::int64_t shards() const { return hidden.rank().mesh().size_of(vocabulary_axes()); }
  std::int64_t vocabulary() const { return head.shape()[0].size; }
  std::int64_t first_id() const { return head.form().box().origin[0]; }

  /// This rank's elements of `x`, which has the tokens' dimensions, in one row.
  Array per_token(const Value& x) const { return moved(x, tokens_of(hidden)).local().reshaped({rows()}); }
  /// Enough rows to keep the products efficient, and otherwise no more logits than the device likes. It is the same on
  /// all ranks that share the tokens.
  std::int64_t rows_per_chunk(std::int64_t models = 1) const {
    const std::int64_t columns = std::max<std::int64_t>(models * vocabulary() / shards(), 1);
    const DevicePreferences device = hidden.device().preferences();
    const std::int64_t rows = std::max<std::int64_t>(128, device.logits_at_once / columns);
    return device.tensor_cores ? rows / 128 * 128 : rows;  // Whole tiles of a GPU's GEMM.
  }
};

struct RowChunk {
  std::int64_t first, count;

  View of(const Array& rows) const { return rows.view().slice(0, first, count); }
};

/// A rank without rows still gets one chunk, which zeroes the head's gradient.
void for_each_chunk(std::int64_t rows, std::int64_t rows_per_chunk, const std::function<void(const RowChunk&)>& body) {
  for (std::int64_t first = 0; first == 0 || first < rows; first += rows_per_chunk)
    body({first, std::min(rows_per_chunk, rows - first)});
}

/// The float32 gradients of the hidden states and the head. One that is not wanted has no array.
struct LogitGradients {
  std::array<Form, 2> forms;
  std::array<Array, 2> terms;

  LogitGradients() = default;
  LogitGradients(const LogitOperands& operands, bool for_hidden, bool for_head) {
    for (std::size_t i = 0; i < 2; ++i) {
      const Form& form = (i == 0 ? operands.hidden : operands.head).form();
      forms[i] = form.in(form.layout.gradient());
      if (i == 0 ? for_hidden : for_head) terms[i] = forms[i].empty(DType::float32);
    }
  }

  bool wanted() const { return terms[0] || terms[1]; }
};

/// Makes a chunk's logits in one reused buffer, and passes their gradient on. It holds the gathered head while it
/// lives.
class ChunkedLogits {
 public:
  ChunkedLogits(const LogitOperands& operands, std::int64_t rows_per_chunk, LogitGradients gradients = {})
      : device_(operands.hidden.device()),
        head_(operands.head.local()),
        hidden_(operands.hidden.local().reshaped({operands.rows(), head_.shape()[1]})),
        logits_(device_.empty(DType::float32, {std::min(rows_per_chunk, operands.rows()), head_.shape()[0]})),
        gradients_(std::move(gradients)) {
    if (hidden_.dtype() == DType::bfloat16 && gradients_.wanted())
      narrowed_ = device_.empty(DType::bfloat16, logits_.shape());
  }

  View compute(const RowChunk& chunk, float temperature = 1) const {
    const View logits = logits_.view().slice(0, 0, chunk.count);
    device_.run(kernels::Gemm{{chunk.of(hidden_)}, {head_.view().transposed()}, logits});
    if (temperature != 1) device_.run(kernels::Affine{logits, logits, 1 / temperature});
    return logits;
  }

  /// Runs `loss` on the chunk's logits, and passes on the gradient that it makes.
  void score(const RowChunk& chunk, kernels::CrossEntropy loss) const {
    const View dlogits = (narrowed_ ? narrowed_ : logits_).view().slice(0, 0, chunk.count);
    if (narrowed_) loss.narrow_gradient = dlogits;
    device_.run(loss);
    const auto& [dhidden, dhead] = gradients_.terms;
    if (dhidden) device_.run(kernels::Gemm{{dlogits}, {head_.view()}, chunk.of(dhidden.reshaped(hidden_.shape()))});
    if (dhead) device_.run(kernels::Gemm{{dlogits.transposed()}, {chunk.of(hidden_)}, dhead.view(), chunk.first > 0});
  }

 private:
  Device& device_;
  Array head_, hidden_, logits_, narrowed_;
  LogitGradients gradients_;
};

/// The kernel's statistics of one chunk, from every shard of the vocabulary: [shards, rows, 2].
Array gathered_statistics(const LogitOperands& operands, const View& logits, const View& targets) {
  const Array own = operands.hidden.device().empty(DType::float32, {logits.shape[0], 2});
  operands.hidden.device().run(
      kernels::LogSumExp{logits, targets, own.view(), operands.first_id(), operands.vocabulary()});
  const Array all = operands.hidden.rank().communicator().all_gather(own, operands.vocabulary_axes()).wait();
  return all.reshaped({operands.shards(), logits.shape[0], 2});
}

Array scaled_copy(Device& device, const Array& x, float factor) {
  Array result = device.empty(DType::float32, x.shape());
  device.run(kernels::Affine{x.view(), result.view(), factor});
  return result;
}

/// The sum of `losses` times `weights`, recorded with the gradients that the forward pass has taken.
Value record_summed_loss(const Value& hidden, const Value& head, const Value* weights, const Form& tokens,
                         const Array& losses, const Array& own_weights, LogitGradients gradients) {
  Device& device = hidden.device();
  const Array terms = own_weights ? device.empty(DType::float32, losses.shape()) : losses;
  if (own_weights)
    device.run(kernels::Binary{kernels::BinaryOp::multiply, losses.view(), own_weights.view(), terms.view()});
  const Form result{&hidden.rank(), Layout().with_unreduced(tokens.layout.axes()), {}};
  const Array total = result.empty(DType::float32);
  device.run(kernels::Reduce{Reduction::sum, terms.view({1, terms.size(), 1}), total.view({1, 1})});

  const std::array forms{gradients.forms[0], gradients.forms[1], tokens};
  const std::array parts{gradients.terms[0], gradients.terms[1],
                         weights != nullptr && is_recorded(*weights) ? losses.reshaped(tokens.box().extents) : Array()};
  const auto rule = [forms, parts](const Value& gradient, const Inputs& inputs) {
    const Array factor = gradient.local();
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Array& term = parts[i];
      if (!term) continue;
      gradient.device().run(kernels::Binary{kernels::BinaryOp::multiply, term.view(),
                                            broadcast(factor, {}, forms[i].layout.names(), term.shape()), term.view()});
      inputs.give(i, {forms[i], term});
    }
  };
  return weights != nullptr ? record({result, total}, {&hidden, &head, weights}, rule)
                            : record({result, total}, {&hidden, &head}, rule);
}

/// Throws unless the operands of a loss meet, or would after resharding. `per_token` is its targets or its weights.
void require_scorable(std::string_view operation, const Value& hidden, const Value& head, const Value& per_token) {
  const Verdict verdict = rules::cross_entropy(hidden.layout(), head.layout(), per_token.layout());
  if (!curable(verdict)) require(verdict, operation, {&hidden.layout(), &head.layout(), &per_token.layout()});
  joined(operation, hidden, head, {});
  joined(operation, hidden, per_token, {});
}

void require_distillable(const Value& hidden, const Value& head, const Value& teacher_hidden, const Value& teacher_head,
                         const Value* weights) {
  constexpr std::string_view operation = "kl_divergence";
  const Layout &x = hidden.layout(), &w = head.layout(), &y = teacher_hidden.layout(), &v = teacher_head.layout();
  if (weights != nullptr) {
    const Verdict verdict = rules::weighted_kl_divergence(x, w, y, v, weights->layout());
    if (!curable(verdict)) require(verdict, operation, {&x, &w, &y, &v, &weights->layout()});
    joined(operation, hidden, *weights, {});
  } else if (const Verdict verdict = rules::kl_divergence(x, w, y, v); !curable(verdict)) {
    require(verdict, operation, {&x, &w, &y, &v});
  }
  joined(operation, hidden, head, {});
  joined(operation, teacher_hidden, teacher_head, {});
  require_same_rank(operation, hidden, teacher_hidden);
  const auto logit_shape = [](const Value& states, const Value& table) {
    Dims shape = sizes(states.shape());
    shape.back() = table.shape()[0].size;
    return shape;
  };
  if (logit_shape(hidden, head) == logit_shape(teacher_hidden, teacher_head)) return;
  throw LayoutError(
      Fault::mismatched_extents,
      fmt::format("kl_divergence: the student's logits have the shape {}, and the teacher's {}. Both need "
                  "the same tokens and the same vocabulary.",
                  to_string(logit_shape(hidden, head)), to_string(logit_shape(teacher_hidden, teacher_head))));
}

}  // namespace

Value cross_entropy(const Value& hidden, const Value& head, const Value& targets, const Value* weights) {
  require_scorable("cross_entropy", hidden, head, targets);
  if (weights != nullptr) {
    const Verdict verdict =
        rules::weighted_cross_entropy(hidden.layout(), head.layout(), targets.layout(), weights->layout());
    if (!curable(verdict)) require(verdict, "cross_entropy", {&targets.layout(), &weights->layout()});
    joined("cross_entropy", hidden, *weights, {});
  }
  Device& device = hidden.device();
  const LogitOperands operands(hidden, head);
  const Array ids = operands.per_token(targets);
  const Array factors = weights != nullptr ? operands.per_token(converted(*weights, DType::float32)) : Array();
  const Array losses = device.empty(DType::float32, ids.shape());

  // The gradients are taken while each chunk's logits exist. That spares computing the logits a second time.
  const LogitGradients gradients(operands, is_recorded(hidden), is_recorded(head));
  const ChunkedLogits chunks(operands, operands.rows_per_chunk(), gradients);
  for_each_chunk(ids.size(), operands.rows_per_chunk(), [&](const RowChunk& chunk) {
    const View logits = chunks.compute(chunk);
    const Array statistics = gathered_statistics(operands, logits, chunk.of(ids));
    chunks.score(chunk, {logits, chunk.of(ids), statistics.view(), chunk.of(losses), operands.first_id(),
                         gradients.wanted(), factors ? std::optional(chunk.of(factors)) : std::nullopt});
  });
  return record_summed_loss(hidden, head, weights, operands.tokens(), losses, factors, gradients);
}

Value token_logprobs(const Value& hidden, const Value& head, const Value& targets) {
  require_scorable("token_logprobs", hidden, head, targets);
  Device& device = hidden.device();
  const LogitOperands operands(hidden, head);
  const Array ids = operands.per_token(targets);
  const Array losses = device.empty(DType::float32, ids.shape());

  std::vector<Array> statistics;  // With these, the backward pass needs nothing from the other shards.
  const ChunkedLogits chunks(operands, operands.rows_per_chunk());
  for_each_chunk(ids.size(), operands.rows_per_chunk(), [&](const RowChunk& chunk) {
    const View logits = chunks.compute(chunk);
    statistics.push_back(gathered_statistics(operands, logits, chunk.of(ids)));
    device.run(
        kernels::CrossEntropy{logits, chunk.of(ids), statistics.back().view(), chunk.of(losses), operands.first_id()});
  });

  const auto rule = [operands, ids, statistics](const Value& gradient, const Inputs& inputs) {
    Device& on = gradient.device();
    const Array factors = scaled_copy(on, operands.per_token(gradient), -1);
    const Array unused_losses = on.empty(DType::float32, ids.shape());
    const LogitGradients gradients(operands, inputs.wants(0), inputs.wants(1));
    {  // The logits and the gathered head go before the gradients are resharded.
      const ChunkedLogits again(operands, operands.rows_per_chunk(), gradients);
      auto saved = statistics.begin();
      for_each_chunk(ids.size(), operands.rows_per_chunk(), [&](const RowChunk& chunk) {
        again.score(chunk, {again.compute(chunk), chunk.of(ids), (saved++)->view(), chunk.of(unused_losses),
                            operands.first_id(), true, chunk.of(factors)});
      });
    }
    for (std::size_t i = 0; i < 2; ++i) {
      if (inputs.wants(i)) inputs.give(i, {gradients.forms[i], gradients.terms[i]});
    }
  };
  return record({operands.tokens(), scaled_copy(device, losses, -1)}, {&hidden, &head}, rule);
}

Value kl_divergence(const Value& hidden, const Value& head, const Value& teacher_hidden, const Value& teacher_head,
                    const Value* weights, float temperature) {
  require_distillable(hidden, head, teacher_hidden, teacher_head, weights);
  if (!std::isnormal(temperature) || temperature < 0)
    throw InputError(fmt::format("kl_divergence: the temperature is {}, and must be above 0 and finite", temperature));
  Device& device = hidden.device();
  const LogitOperands student(hidden, head);
  const LogitOperands teacher(teacher_hidden, teacher_head, student.tokens().layout, student.vocabulary_axes());
  const std::int64_t rows = student.rows(), rows_per_chunk = student.rows_per_chunk(2);
  const Array own_weights = weights != nullptr ? student.per_token(converted(*weights, DType::float32)) : Array();
  const Array factors = own_weights ? scaled_copy(device, own_weights, 1 / temperature)
                                    : device.full(DType::float32, {rows}, 1 / temperature);
  const Array no_targets = device.full(DType::int32, {rows}, -1);
  const Array shard_terms = device.empty(DType::float32, {rows});

  const LogitGradients gradients(student, is_recorded(hidden), is_recorded(head));
  const ChunkedLogits student_chunks(student, rows_per_chunk, gradients), teacher_chunks(teacher, rows_per_chunk);
  for_each_chunk(rows, rows_per_chunk, [&](const RowChunk& chunk) {
    const View taught = teacher_chunks.compute(chunk, temperature);
    const Array teacher_statistics = gathered_statistics(teacher, taught, chunk.of(no_targets));
    const View logits = student_chunks.compute(chunk, temperature);
    const Array statistics = gathered_statistics(student, logits, chunk.of(no_targets));
    student_chunks.score(
        chunk, {logits, chunk.of(no_targets), statistics.view(), chunk.of(shard_terms), student.first_id(),
                gradients.wanted(), chunk.of(factors), kernels::TeacherLogits{taught, teacher_statistics.view()}});
  });
  const Array losses = hidden.rank().communicator().all_reduce(shard_terms, student.vocabulary_axes()).wait();
  return record_summed_loss(hidden, head, weights, student.tokens(), losses, own_weights, gradients);
}

Value target_mask(const Value& targets) {
  const Value ids = converted(moved(targets, targets.layout().with_unreduced({})), DType::float32);
  const Value zero(ids.form().in({}), ids.device().full(DType::float32, {}, 0));
  const Value raised(ids.form(), zipped_elements(kernels::BinaryOp::maximum, ids, zero, ids.form()));
  return {ids.form(), zipped_elements(kernels::BinaryOp::equal, ids, raised, ids.form())};
}

}  // namespace tessera::detail
