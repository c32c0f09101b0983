// Kernels that take token ids and hold one shard of the vocabulary.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "cpu/float_runs.hpp"
#include "cpu/indices.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"
#include "cpu/tiles.hpp"

namespace tessera::detail::cpu {
namespace {

/// An exponential costs about as much as moving this many elements.
constexpr std::int64_t elements_per_exp = 2;

/// Where `id` is among the `held` ids from `first_id`.
std::optional<std::int64_t> local_index(std::int32_t id, std::int64_t first_id, std::int64_t held) {
  const std::int64_t index = id - first_id;
  return index >= 0 && index < held ? std::optional(index) : std::nullopt;
}

Tile row_of(const View& matrix, std::int64_t row) {
  const std::int64_t width = matrix.shape[1];
  return {matrix.data() + row * width * size_of(matrix.dtype), matrix.dtype, 1, width, width, 1};
}

/// Of the whole vocabulary, for one row.
struct RowStatistics {
  double log_total, target_logit;
};

RowStatistics combine_shards(const View& statistics, std::int64_t row) {
  const std::int64_t shards = statistics.shape[0], stride = 2 * statistics.shape[1];
  const float* pairs = statistics.data<float>() + 2 * row;
  double largest = -std::numeric_limits<double>::infinity();
  for (std::int64_t shard = 0; shard < shards; ++shard) largest = std::max<double>(largest, pairs[shard * stride]);
  const double shift = std::isfinite(largest) ? largest : 0;
  double total = 0, target_logit = 0;
  for (std::int64_t shard = 0; shard < shards; ++shard) {
    total += std::exp(pairs[shard * stride] - shift);
    target_logit += pairs[shard * stride + 1];
  }
  return {shift + std::log(total), target_logit};
}

void run_against_teacher(const kernels::CrossEntropy& kernel, const kernels::TeacherLogits& teacher,
                         const Context& context) {
  constexpr std::int64_t block = 1024;  // The passes over a block stay in the first-level cache.
  const RowMath& math = row_math();
  const std::int64_t columns = kernel.logits.shape[1];
  for_each_item(context, kernel.losses.size(), 2 * columns * elements_per_exp, [&](std::int64_t row, int) {
    const auto log_total = static_cast<float>(combine_shards(kernel.statistics, row).log_total);
    const auto teacher_log_total = static_cast<float>(combine_shards(teacher.statistics, row).log_total);
    const float weight = kernel.weights ? kernel.weights->data<float>()[row] : 1;
    std::array<float, block> wanted, log_ratios;
    double loss = 0;
    for (std::int64_t first = 0; first < columns; first += block) {
      const std::int64_t count = std::min(block, columns - first);
      float* logits = kernel.logits.data<float>() + row * columns + first;
      const float* teacher_logits = teacher.logits.data<float>() + row * columns + first;
      math.softmax(teacher_logits, teacher_log_total, wanted.data(), count);
      math.zip(kernels::BinaryOp::subtract, teacher_logits, logits, log_ratios.data(), count);
      math.affine(log_ratios.data(), 1, log_total - teacher_log_total, log_ratios.data(), count);
      loss += math.dot(wanted.data(), log_ratios.data(), count);
      if (!kernel.gradient) continue;
      math.softmax(logits, log_total, logits, count);
      math.zip(kernels::BinaryOp::subtract, logits, wanted.data(), logits, count);
      math.affine(logits, weight, 0, logits, count);
    }
    kernel.losses.data<float>()[row] = static_cast<float>(loss);
  });
}

}  // namespace

void run(const kernels::Lookup& kernel, const Context& context) {
  const auto ids = checked_indices(kernel.ids, {IndexUse::token_id, 0, kernel.vocabulary});
  const std::int64_t width = kernel.out.shape[1];
  for_each_item(context, std::ssize(ids), width, [&](std::int64_t token, int) {
    const Tile out = row_of(kernel.out, token);
    if (const auto row = local_index(ids[token], kernel.first_id, kernel.table.shape[0])) {
      copy_tile(row_of(kernel.table, *row), out);
    } else {
      std::memset(out.data, 0, width * size_of(out.dtype));
    }
  });
}

void run(const kernels::LookupGradient& kernel, const Context& context) {
  const RowMath& math = row_math();
  const auto ids = indices_in(kernel.ids);
  const std::int64_t width = kernel.dtable.shape[1];
  const ThreadScratch buffers(context, width);
  // Each row of the table has one owner, which adds to it in the order of the ids.
  const std::int64_t owners = kernel.grad.size() > task_elements ? context.threads : 1;
  for_each_range(context, owners, 1, [&](std::int64_t owner, std::int64_t, int thread) {
    for (std::int64_t token = 0; token < std::ssize(ids); ++token) {
      const auto row = local_index(ids[token], kernel.first_id, kernel.dtable.shape[0]);
      if (!row || *row % owners != owner || ids[token] == kernel.padding_id) continue;
      float* sum = kernel.dtable.data<float>() + *row * width;
      math.zip(kernels::BinaryOp::add, sum, read_floats(kernel.grad, token * width, width, buffers.of(thread)), sum,
               width);
    }
  });
}

void run(const kernels::LogSumExp& kernel, const Context& context) {
  const RowMath& math = row_math();
  const auto targets =
      checked_indices(kernel.targets, {IndexUse::target, std::numeric_limits<std::int32_t>::min(), kernel.vocabulary});
  const std::int64_t columns = kernel.logits.shape[1];
  for_each_item(context, std::ssize(targets), columns * elements_per_exp, [&](std::int64_t row, int) {
    const float* logits = kernel.logits.data<float>() + row * columns;
    const auto column = local_index(targets[row], kernel.first_id, columns);
    float* statistics = kernel.statistics.data<float>() + 2 * row;
    statistics[0] = math.log_sum_exp(logits, columns);
    statistics[1] = column ? logits[*column] : 0;
  });
}

void run(const kernels::CrossEntropy& kernel, const Context& context) {
  if (kernel.teacher) return run_against_teacher(kernel, *kernel.teacher, context);
  const RowMath& math = row_math();
  const auto targets = indices_in(kernel.targets);
  const std::int64_t columns = kernel.gradient ? kernel.logits.shape[1] : 0;  // To be rewritten.
  for_each_item(context, std::ssize(targets), columns * elements_per_exp, [&](std::int64_t row, int) {
    float& loss = kernel.losses.data<float>()[row];
    float* logits = kernel.logits.data<float>() + row * columns;
    if (targets[row] < 0) {
      loss = 0;
      std::fill_n(logits, columns, 0.0F);
      return;
    }
    const auto [log_total, target_logit] = combine_shards(kernel.statistics, row);
    loss = static_cast<float>(log_total - target_logit);
    math.softmax(logits, static_cast<float>(log_total), logits, columns);
    if (const auto column = local_index(targets[row], kernel.first_id, columns)) logits[*column] -= 1;
    if (kernel.weights) math.affine(logits, kernel.weights->data<float>()[row], 0, logits, columns);
  });
}

}  // namespace tessera::detail::cpu
