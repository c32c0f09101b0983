// Kernels that take token ids and hold one shard of the vocabulary.

#include "cuda/kernels/faults.cuh"

namespace tessera::detail::cuda {

void run(const kernels::Lookup& kernel, const Context& context) {
  const std::int32_t* ids = checked_indices(kernel.ids, {IndexUse::token_id, 0, kernel.vocabulary}, context);
  const std::int64_t held = kernel.table.shape[0], width = kernel.out.shape[1], first_id = kernel.first_id;
  const Elements table = kernel.table, out = kernel.out;
  for_each_row_pack(
      context, kernel.ids.size(), width, [=] __device__(std::int64_t token, std::int64_t column, int count) {
        const std::int64_t row = ids[token] - first_id;
        const Pack found = within(row, held) ? decode(table.load(row * width + column, count), table.dtype) : Pack{};
        out.store(token * width + column, count, encode_real(found, out.dtype));
      });
}

/// Atomic additions would not repeat. So equal ids are chained, and the first of each adds all their rows in order.
void run(const kernels::LookupGradient& kernel, const Context& context) {
  constexpr std::int64_t tokens_at_once = 4096;  // Chaining compares each with each.
  const std::int64_t held = kernel.dtable.shape[0], width = kernel.dtable.shape[1];
  const std::int64_t first_id = kernel.first_id, padding_id = kernel.padding_id;
  const Array room = context.device.empty(DType::int32, {2, tokens_at_once});
  auto* next = room.view().data<std::int32_t>();
  std::int32_t* leads = next + tokens_at_once;
  const Floats dtable = kernel.dtable;
  for (std::int64_t done = 0; done < kernel.ids.size(); done += tokens_at_once) {
    const auto tokens = static_cast<std::int32_t>(std::min(tokens_at_once, kernel.ids.size() - done));
    const std::int32_t* ids = kernel.ids.data<std::int32_t>() + done;
    const Reals grad = kernel.grad.slice(0, done, tokens);
    for_each_index(context, tokens, [=] __device__(std::int64_t token) {
      const std::int32_t id = ids[token];
      std::int32_t follower = nowhere;
      bool first = within(id - first_id, held) && id != padding_id;
      for (std::int32_t other = tokens - 1; other >= 0; --other) {
        if (ids[other] == id && other > token) follower = other;
        if (ids[other] == id && other < token) first = false;
      }
      next[token] = follower;
      leads[token] = first ? 1 : 0;
    });
    for_each_row_pack(context, tokens, width, [=] __device__(std::int64_t first, std::int64_t column, int count) {
      if (leads[first] == 0) return;
      const std::int64_t at = (ids[first] - first_id) * width + column;
      Pack sum = dtable.load(at, count);
      for (std::int64_t token = first; token != nowhere; token = next[token]) {
        const Pack term = grad.load(token * width + column, count);
        sum = tabulate([&](int i) { return sum[i] + term[i]; });
      }
      dtable.store(at, count, sum);
    });
  }
}

void run(const kernels::LogSumExp& kernel, const Context& context) {
  const IndexRange allowed{IndexUse::target, std::numeric_limits<std::int32_t>::min(), kernel.vocabulary};
  const std::int32_t* targets = checked_indices(kernel.targets, allowed, context);
  const std::int64_t columns = kernel.logits.shape[1], first_id = kernel.first_id;
  const Floats logits = kernel.logits, statistics = kernel.statistics;
  for_each_team(context, kernel.targets.size(), columns, [=] __device__(std::int64_t row, const Team& team) {
    // One read of the row: each thread rescales its sum whenever it meets a larger logit.
    float own_largest = -infinity;
    double own_total = 0;
    team.for_each_pack(columns, [&](std::int64_t column, int count) {
      const Pack loaded = logits.load(row * columns + column, count);
      const Pack values = tabulate([&](int i) { return i < count ? loaded[i] : -infinity; });
      const float most = Larger()(fold(values, Larger()), own_largest);
      if (most == -infinity) return;
      if (most != own_largest) own_total *= expf(own_largest - most);
      own_largest = most;
      own_total += fold(each(values, [=](float logit) { return expf(logit - most); }), Plus());
    });
    const float largest = team.reduce(own_largest, Larger());
    const double total = team.reduce(own_total * expf(own_largest - largest), Plus());
    if (team.member != 0) return;
    const std::int64_t target = targets[row] - first_id;
    statistics[2 * row] = is_finite(largest) ? static_cast<float>(largest + log(total)) : largest;
    statistics[2 * row + 1] = within(target, columns) ? logits[row * columns + target] : 0;
  });
}

/// Of the whole vocabulary, for one row.
struct RowStatistics {
  double log_total, target_logit;
};

__device__ __forceinline__ RowStatistics combine_shards(const Floats& statistics, std::int64_t shards,
                                                        std::int64_t rows, std::int64_t row) {
  float largest = -infinity;
  for (std::int64_t shard = 0; shard < shards; ++shard) largest = fmaxf(largest, statistics[2 * (shard * rows + row)]);
  const double shift = is_finite(largest) ? largest : 0;
  double total = 0, target_logit = 0;
  for (std::int64_t shard = 0; shard < shards; ++shard) {
    total += exp(statistics[2 * (shard * rows + row)] - shift);
    target_logit += statistics[2 * (shard * rows + row) + 1];
  }
  return {shift + log(total), target_logit};
}

void run_against_teacher(const kernels::CrossEntropy& kernel, const kernels::TeacherLogits& teacher,
                         const Context& context) {
  const std::int64_t rows = kernel.losses.size(), shards = kernel.statistics.shape[0], columns = kernel.logits.shape[1];
  const float* weights = kernel.weights ? kernel.weights->data<float>() : nullptr;
  const bool gradient = kernel.gradient;
  const Floats logits = kernel.logits, statistics = kernel.statistics, losses = kernel.losses;
  const Reals dlogits = kernel.narrow_gradient.value_or(kernel.logits);
  const Floats teacher_logits = teacher.logits, teacher_statistics = teacher.statistics;
  for_each_team(context, rows, columns, [=] __device__(std::int64_t row, const Team& team) {
    const auto log_total = static_cast<float>(combine_shards(statistics, shards, rows, row).log_total);
    const auto teacher_log_total = static_cast<float>(combine_shards(teacher_statistics, shards, rows, row).log_total);
    const float weight = weights != nullptr ? weights[row] : 1;
    const double loss = team.sum(columns, [&](std::int64_t column, int count) {
      const std::int64_t at = row * columns + column;
      const Pack own = logits.load(at, count), taught = teacher_logits.load(at, count);
      const Pack wanted = each(taught, [=](float logit) { return expf(logit - teacher_log_total); });
      if (gradient) {
        dlogits.store(at, count, tabulate([&](int i) { return weight * (expf(own[i] - log_total) - wanted[i]); }));
      }
      return tabulate([&](int i) { return wanted[i] * (taught[i] - own[i] + (log_total - teacher_log_total)); });
    });
    if (team.member == 0) losses[row] = static_cast<float>(loss);
  });
}

void run(const kernels::CrossEntropy& kernel, const Context& context) {
  if (kernel.teacher) return run_against_teacher(kernel, *kernel.teacher, context);
  const std::int64_t rows = kernel.targets.size(), shards = kernel.statistics.shape[0];
  const std::int64_t columns = kernel.logits.shape[1], first_id = kernel.first_id;
  const std::int32_t* targets = kernel.targets.data<std::int32_t>();
  const float* weights = kernel.weights ? kernel.weights->data<float>() : nullptr;
  const Array room = context.device.empty(DType::float32, {rows});
  const Floats logits = kernel.logits, statistics = kernel.statistics, losses = kernel.losses, log_totals = room.view();
  for_each_index(context, rows, [=] __device__(std::int64_t row) {
    const RowStatistics whole = combine_shards(statistics, shards, rows, row);
    log_totals[row] = static_cast<float>(whole.log_total);
    losses[row] = targets[row] < 0 ? 0 : static_cast<float>(whole.log_total - whole.target_logit);
  });
  if (!kernel.gradient) return;
  const Reals dlogits = kernel.narrow_gradient.value_or(kernel.logits);
  for_each_row_pack(context, rows, columns, [=] __device__(std::int64_t row, std::int64_t column, int count) {
    const Pack values = logits.load(row * columns + column, count);
    const std::int64_t target = targets[row], lane = target - first_id - column;
    const float log_total = log_totals[row], weight = weights != nullptr ? weights[row] : 1;
    dlogits.store(row * columns + column, count, tabulate([&](int i) {
                    return target < 0 ? 0 : weight * (expf(values[i] - log_total) - (i == lane ? 1.0F : 0.0F));
                  }));
  });
}

}  // namespace tessera::detail::cuda
