#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "cpu/kernels.hpp"
#include "kernels/trial.hpp"
#include "support/bfloat16_units.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

enum class Segments : std::uint8_t { none, runs, scattered };

constexpr std::int64_t unlimited = kernels::Attention::unlimited;

struct Problem {
  std::int64_t batch, length, kv_length, heads, kv_heads, width, v_width;
  std::int64_t first_query = 0;
  Segments segments = Segments::none;
  float scale = 0.25F;
  std::int64_t keys_before = unlimited, keys_after = 0, filled_keys = unlimited;
  float soft_cap = 0;
  bool query_segments = false;
};

struct Operands {
  Values q, k, v, segments, query_segments;
};

/// Where one query's numbers are, and the keys that it sees.
struct Query {
  std::int64_t row, statistic;
  std::vector<std::int64_t> key_rows;
  Values probabilities, slopes;  ///< A slope is the derivative of the cap.
  double log_total = 0;
};

double dot(const Values& a, std::int64_t a_row, const Values& b, std::int64_t b_row, std::int64_t width) {
  return std::inner_product(a.data() + a_row * width, a.data() + (a_row + 1) * width, b.data() + b_row * width, 0.0);
}

std::vector<Query> softmax_twin(const Problem& p, const Operands& in) {
  std::vector<Query> queries;
  for (std::int64_t row = 0; row < p.batch * p.length * p.heads; ++row) {
    const std::int64_t head = row % p.heads, position = row / p.heads % p.length, batch = row / p.heads / p.length;
    const std::int64_t first = batch * p.kv_length, own = first + p.first_query + position;
    Query query{row, (batch * p.heads + head) * p.length + position};
    const std::int64_t end = first + std::min(p.kv_length, p.filled_keys);
    const double segment = p.query_segments            ? in.query_segments[batch * p.length + position]
                           : own >= first && own < end ? in.segments[own]
                                                       : not_a_number;
    for (std::int64_t key = first; key < end; ++key) {
      if (own - key > p.keys_before || key - own > p.keys_after) continue;
      if (p.segments != Segments::none && in.segments[key] != segment) continue;
      query.key_rows.push_back(key * p.kv_heads + head / (p.heads / p.kv_heads));
      const double score = p.scale * dot(in.q, row, in.k, query.key_rows.back(), p.width);
      query.probabilities.push_back(std::exp(p.soft_cap == 0 ? score : p.soft_cap * std::tanh(score / p.soft_cap)));
      query.slopes.push_back(p.soft_cap == 0 ? 1 : std::pow(std::cosh(score / p.soft_cap), -2));
    }
    const double total = std::accumulate(query.probabilities.begin(), query.probabilities.end(), 0.0);
    for (double& probability : query.probabilities) probability /= total;
    query.log_total = std::log(total);
    queries.push_back(std::move(query));
  }
  return queries;
}

/// Adds `factor` times a row of `from` to a row of `to`. `magnitude` is that of the factor.
void add_row(Expected& to, std::int64_t to_row, const Values& from, std::int64_t from_row, std::int64_t width,
             double factor, double magnitude) {
  for (std::int64_t i = 0; i < width; ++i) {
    to.values[to_row * width + i] += factor * from[from_row * width + i];
    to.magnitudes[to_row * width + i] += magnitude * std::abs(from[from_row * width + i]);
  }
}

Expected attention_twin(const Problem& p, const std::vector<Query>& queries, const Values& v) {
  Expected out(std::ssize(queries) * p.v_width);
  for (const Query& query : queries) {
    for (std::size_t j = 0; j < query.key_rows.size(); ++j) {
      add_row(out, query.row, v, query.key_rows[j], p.v_width, query.probabilities[j], query.probabilities[j]);
    }
  }
  return out;
}

struct Gradients {
  Expected dq, dk, dv;
};

/// `out` is as the forward pass stored it.
Gradients gradient_twin(const Problem& p, const std::vector<Query>& queries, const Operands& in, const Values& out,
                        const Values& grad) {
  Gradients result{Expected(std::ssize(in.q)), Expected(std::ssize(in.k)), Expected(std::ssize(in.v))};
  for (const Query& query : queries) {
    const double mean = dot(out, query.row, grad, query.row, p.v_width);
    const double grad_norm = std::sqrt(dot(grad, query.row, grad, query.row, p.v_width));
    for (std::size_t j = 0; j < query.key_rows.size(); ++j) {
      const std::int64_t key = query.key_rows[j];
      const double probability = query.probabilities[j], weight = p.scale * probability;
      const double change = dot(in.v, key, grad, query.row, p.v_width) - mean;
      const double magnitude = std::abs(weight) * (std::abs(change) + grad_norm);
      add_row(result.dv, key, grad, query.row, p.v_width, probability, probability);
      add_row(result.dq, query.row, in.k, key, p.width, weight * change * query.slopes[j], magnitude);
      add_row(result.dk, key, in.q, query.row, p.width, weight * change * query.slopes[j], magnitude);
    }
  }
  return result;
}

Values segments_for(Trial& trial, const Problem& p) {
  if (p.segments == Segments::scattered) return trial.uniform(p.batch * p.kv_length, -2, 3);
  Values ids(p.batch * p.kv_length);
  for (std::size_t i = 1; i < ids.size(); ++i) ids[i] = ids[i - 1] + (trial.between(0, p.kv_length / 3) == 0 ? 1 : 0);
  return ids;
}

enum class Types : std::uint8_t { wide, mixed, narrow };

/// Both passes on random operands.
struct Run {
  Run(Trial& trial, const Problem& p, Types types) {
    const auto type = [&] {
      return types == Types::mixed ? trial.real_type() : types == Types::wide ? DType::float32 : DType::bfloat16;
    };
    const Input q = trial.random({p.batch, p.length, p.heads, p.width}, type(), 1);
    const Input k = trial.random({p.batch, p.kv_length, p.kv_heads, p.width}, type(), 1);
    const Input v = trial.random({p.batch, p.kv_length, p.kv_heads, p.v_width}, type(), 1);
    const Input segments = trial.input(segments_for(trial, p), {p.batch, p.kv_length}, DType::int32);
    in = {q.values, k.values, v.values, segments.values, {}};
    narrow = size_of(q.dtype()) + size_of(k.dtype()) + size_of(v.dtype()) == 6;
    grad = trial.random({p.batch, p.length, p.heads, p.v_width}, type(), 1);
    out = trial.output(grad.shape(), type());
    log_sum_exp = trial.output({p.batch, p.heads, p.length}, DType::float32);
    dq = trial.output(q.shape(), type());
    dk = trial.output(k.shape(), type());
    dv = trial.output(v.shape(), type());
    kernels::Attention forward{q.view(),      k.view(), v.view(),      out.view(),   log_sum_exp.view(), {},
                               p.first_query, p.scale,  p.keys_before, p.keys_after, p.filled_keys,      p.soft_cap};
    Input query_segments;
    if (p.query_segments) {
      query_segments = trial.input(trial.uniform(p.batch * p.length, -1, 4), {p.batch, p.length}, DType::int32);
      in.query_segments = query_segments.values;
      forward.query_segments = query_segments.view();
    }
    if (p.segments != Segments::none) forward.segments = segments.view();
    trial.device.run(forward);
    trial.device.run(kernels::AttentionGradient{forward, grad.view(), dq.view(), dk.view(), dv.view()});
  }

  Operands in;
  bool narrow = false;  ///< Whether q, k and v all are.
  Input grad;
  Array out, log_sum_exp, dq, dk, dv;
};

void check_against_twin(Trial& trial, const Problem& p, Types types) {
  const Run run(trial, p, types);
  const std::vector<Query> queries = softmax_twin(p, run.in);
  // An error in a score is a relative error in its probability, and the terms of a score add up to at most this.
  const double score_bound = std::abs(p.scale) * static_cast<double>(p.width);
  double roundings = 16 + 2 * score_bound;
  Expected log_totals(std::ssize(queries));
  for (const Query& query : queries) log_totals.add(query.statistic, query.log_total, 1);
  trial.expect(run.log_sum_exp, log_totals, roundings);
  // Tensor cores and bfloat16 units take the probabilities in bfloat16, whose one rounding is 2^16 of float32's.
  if (run.narrow && (trial.device.preferences().tensor_cores || units_under_test().kernels != nullptr))
    roundings += 0x1p16;
  trial.expect(run.out, attention_twin(p, queries, run.in.v), roundings);
  const Gradients expected = gradient_twin(p, queries, run.in, trial.read(run.out), run.grad.values);
  trial.expect(run.dq, expected.dq, 2 * roundings);
  trial.expect(run.dk, expected.dk, 2 * roundings);
  trial.expect(run.dv, expected.dv, 2 * roundings);
}

Problem random_problem(Dice& dice, std::int64_t longest, std::int64_t widest) {
  Problem p{dice.between(1, 2), dice.between(1, longest)};
  p.first_query = dice.flip() ? 0 : dice.between(0, longest);
  p.kv_length = p.first_query + p.length + dice.one_of({0, 0, 3});
  p.kv_heads = dice.between(1, 2);
  p.heads = p.kv_heads * dice.between(1, 3);
  p.width = dice.between(1, widest);
  p.v_width = dice.between(1, widest);
  p.segments = dice.one_of({Segments::none, Segments::runs, Segments::scattered});
  p.scale = dice.one_of({0.25F, 1.0F, -0.5F});
  return p;
}

/// Any mix of a window, later keys, a cap, a cache's unwritten end, and queries from another sequence.
Problem random_variant(Dice& dice, std::int64_t longest, std::int64_t widest) {
  Problem p = random_problem(dice, longest, widest);
  if (dice.between(0, 2) > 0) p.keys_before = dice.between(0, longest / dice.one_of({1, 5}));
  if (dice.flip()) p.keys_after = p.keys_before;
  if (dice.flip()) p.soft_cap = dice.one_of({0.5F, 2.0F, 50.0F});
  if (dice.flip()) p.filled_keys = p.first_query + p.length;
  if (p.keys_after > 0 && dice.flip()) {
    p.kv_length = dice.between(1, 2 * longest);
    p.first_query = p.kv_length - p.length;
    p.query_segments = p.segments != Segments::none;
  }
  return p;
}

TEST_CASE("Non-causal, windowed and capped attention match their twins on random shapes") {
  run_trials(48, [](Trial& trial) {
    check_against_twin(trial, random_variant(trial, 130, 12), trial.flip() ? Types::mixed : Types::wide);
  });
  const auto in_bfloat16 = [](Trial& trial) {
    check_against_twin(trial, random_variant(trial, 110, 40), Types::narrow);
  };
  run_trials(12, in_bfloat16, for_each_bfloat16_path);
}

TEST_CASE("Non-causal, windowed and capped attention match their twins at the edges") {
  constexpr Segments none = Segments::none, runs = Segments::runs;
  const std::vector<Problem> problems{
      {1, 200, 200, 2, 1, 4, 4, 0, none, 1, 0},                            // Each query sees only itself.
      {1, 200, 200, 1, 1, 4, 4, 0, none, 1, 96, 96},                       // A window of whole tiles.
      {1, 1700, 1700, 1, 1, 3, 2, 0, none, 1, 20},                         // Blocks that no query sees.
      {1, 900, 900, 3, 1, 2, 2, 0, runs, 1, 30, 30, unlimited, 2},         // Blocks of unequal sides.
      {1, 150, 2600, 2, 1, 4, 4, 1200, none, 1, 50, 50},                   // A rank in the middle of context.
      {1, 900, 40, 1, 1, 4, 4, -860, none, 1, 10, 10},                     // Most queries see nothing.
      {1, 30, 9, 2, 1, 4, 4, 0, none, 1, 3},                               // Windows past the last key.
      {2, 3, 0, 2, 1, 4, 4, -3, none, 1, unlimited, unlimited},            // No keys.
      {2, 1, 3000, 4, 2, 8, 8, 2900, runs, 1, 1700},                       // One query, whose window has several spans.
      {1, 100, 1800, 1, 1, 4, 4, 1700, none, 1, 760},                      // A span that only earlier queries see.
      {1, 2, 2000, 2, 1, 4, 4, 900, none, 1, unlimited, unlimited, 902},   // Both ways in a cache.
      {1, 70, 70, 1, 1, 16, 16, 0, none, 12, unlimited, 0, unlimited, 1},  // A saturated cap.
      // Without their options, these would suit cuDNN.
      {1, 32, 32, 2, 1, 16, 16, 0, none, 1, 30},
      {1, 32, 32, 2, 1, 16, 16, 0, none, 1, unlimited, unlimited},
      {1, 32, 32, 2, 1, 16, 16, 0, none, 1, unlimited, 0, 20},
      {1, 32, 32, 2, 1, 16, 16, 0, none, 1, unlimited, 0, unlimited, 1}};
  const auto count = static_cast<int>(problems.size());
  run_trials(count, [&](Trial& trial) { check_against_twin(trial, problems[trial.index], Types::wide); });
  const auto in_bfloat16 = [&](Trial& trial) { check_against_twin(trial, problems[trial.index], Types::narrow); };
  run_trials(count, in_bfloat16, for_each_bfloat16_path);
}

TEST_CASE("Attention counts the pairs that its twin sees") {
  Dice dice(1);
  for (int index = 0; index < 200; ++index) {
    Problem p = random_variant(dice, 20, 1);
    p.batch = p.heads = p.kv_heads = 1;
    p.segments = Segments::none;
    p.query_segments = false;
    double pairs = 0;
    for (const Query& query : softmax_twin(p, {Values(p.length), Values(p.kv_length), {}, Values(p.kv_length), {}}))
      pairs += static_cast<double>(query.key_rows.size());
    const View q = View::of(nullptr, f32, {1, p.length, 1, 1}), k = View::of(nullptr, f32, {1, p.kv_length, 1, 1});
    CHECK(kernels::Attention{q, k, k, q, q, {}, p.first_query, 1, p.keys_before, p.keys_after, p.filled_keys}
              .visible_pairs() == pairs);
  }
}

TEST_CASE("Under a window, the CPU visits a number of tiles that is linear in the length") {
  const int threads = GENERATE(1, 3);
  const std::int64_t keys_after = GENERATE(0, 99);
  std::atomic<std::int64_t> count = 0;
  detail::cpu::Context context;
  context.threads = threads;
  context.thread_pool = std::make_shared<detail::cpu::ThreadPool>(threads);
  context.attention_tiles = &count;
  const auto visits = [&](std::int64_t length, std::int64_t keys_before) {
    std::vector<std::vector<float>> arrays(6, std::vector<float>(length));
    const auto view = [&](int index) { return View::of(arrays[index].data(), f32, {1, length, 1, 1}); };
    const kernels::Attention forward{view(0), view(0), view(0), view(1),     view(2).reshaped({1, 1, length}),
                                     {},      0,       1,       keys_before, keys_after};
    detail::cpu::run(forward, context);
    const std::int64_t forward_visits = count.exchange(0);
    detail::cpu::run(kernels::AttentionGradient{forward, view(0), view(3), view(4), view(5)}, context);
    return std::array{forward_visits, count.exchange(0)};
  };
  constexpr std::int64_t length = 6144;
  const auto shorter = visits(length * 2, 99), longer = visits(length * 8, 99), whole = visits(length * 2, unlimited);
  for (const int pass : {0, 1}) {
    CHECK(longer[pass] <= shorter[pass] * 42 / 10);
    CHECK(shorter[pass] * 5 < whole[pass]);
  }
}

TEST_CASE("Attention and its gradient match their twins on random shapes") {
  run_trials(24, [](Trial& trial) {
    check_against_twin(trial, random_problem(trial, 110, 24), trial.flip() ? Types::mixed : Types::wide);
  });
  const auto in_bfloat16 = [](Trial& trial) {
    check_against_twin(trial, random_problem(trial, 110, 70), Types::narrow);
  };
  run_trials(8, in_bfloat16, for_each_bfloat16_path);
}

TEST_CASE("Attention and its gradient match their twins at the edges") {
  const std::vector<Problem> problems{
      {0, 3, 3, 2, 1, 4, 4},                             // No rows.
      {2, 0, 5, 2, 1, 4, 4},                             // No queries.
      {2, 3, 3, 0, 0, 4, 4},                             // No heads.
      {2, 3, 0, 2, 1, 4, 4},                             // No keys.
      {1, 3, 3, 2, 1, 0, 4},                             // Scores of nothing.
      {1, 3, 3, 2, 1, 4, 0},                             // Values of nothing.
      {1, 50, 40, 2, 2, 8, 8, -35},                      // Queries before the first key.
      {1, 20, 9, 2, 1, 8, 8},                            // Queries after the last key.
      {1, 10, 300, 1, 1, 8, 8},                          // Keys that no query sees.
      {1, 35, 35, 2, 1, 256, 128},                       // Wide heads.
      {1, 70, 70, 2, 2, 64, 64, 0, Segments::none, 12},  // Scores whose exponentials overflow a float.
      {1, 400, 400, 2, 1, 8, 5},                         // One group for all threads.
      {1, 850, 850, 1, 1, 3, 2, 0, Segments::runs},      // Several blocks of queries and of keys.
      {2, 1, 2000, 4, 2, 32, 16, 1990},                  // One query against a cache.
      {1, 3, 2400, 5, 1, 7, 9, 2390, Segments::runs},    // The same, where it sees nothing of some spans.
      {1, 40, 900, 1, 1, 4, 4, 750}};                    // A span that only later queries see.
  run_trials(2 * static_cast<int>(problems.size()), [&](Trial& trial) {
    check_against_twin(trial, problems[trial.index / 2], static_cast<Types>(trial.index % 2));
  });
  const auto in_bfloat16 = [&](Trial& trial) { check_against_twin(trial, problems[trial.index], Types::narrow); };
  run_trials(static_cast<int>(problems.size()), in_bfloat16, for_each_bfloat16_path);
}

TEST_CASE("Attention and its gradient match their twins in bfloat16, on the shapes of models") {
  const std::vector<Problem> problems{
      {2, 64, 64, 4, 2, 64, 64},    {1, 33, 33, 2, 1, 128, 128},
      {1, 20, 20, 2, 2, 192, 128},  {1, 20, 20, 2, 1, 256, 256},
      {1, 20, 20, 1, 1, 256, 128},  {2, 24, 96, 2, 1, 16, 16, 24},  // The second of four ranks along context.
      {2, 1, 80, 4, 2, 32, 32, 50}, {2, 70, 70, 2, 1, 16, 8, 0, Segments::runs}};
  for_each_multiplier([&] {
    for (int index = 0; index < std::ssize(problems); ++index) {
      INFO("problem " << index);
      const auto device = make_device(2);
      Trial trial(*device, index);
      check_against_twin(trial, problems[index], Types::narrow);
    }
  });
}

// These widths and lengths are those that a GPU's flash attention takes.
TEST_CASE("Every mask matches its twin in bfloat16, with heads in multiples of 8") {
  run_trials(16, [](Trial& trial) {
    Problem p = trial.index < 4 ? random_problem(trial, 200, 1) : random_variant(trial, 150, 1);
    p.width = 8 * trial.between(1, 8);
    p.v_width = 8 * trial.between(1, 8);
    check_against_twin(trial, p, Types::narrow);
  });
  constexpr Segments none = Segments::none, runs = Segments::runs, scattered = Segments::scattered;
  const std::vector<Problem> problems{
      {2, 300, 300, 2, 1, 8, 8, 0, runs},                          // Blocks that skip other documents.
      {1, 140, 140, 2, 1, 72, 128, 0, runs},                       // Each of the wider kernels.
      {1, 70, 70, 1, 1, 192, 128, 0, scattered},                   //
      {1, 70, 70, 1, 1, 200, 256, 0, runs, 0.1F, 20},              //
      {1, 300, 40, 1, 1, 8, 8, -260, runs, 1, 10, 10},             // Most queries have no key of their own.
      {1, 40, 400, 1, 1, 8, 8, 200, none, 1, 30, unlimited, 250},  // Keys that no query sees, at both ends.
      {1, 70, 70, 1, 1, 64, 64, 0, runs, 12}};                     // Scores whose exponentials overflow a float.
  run_trials(static_cast<int>(problems.size()),
             [&](Trial& trial) { check_against_twin(trial, problems[trial.index], Types::narrow); });
}

TEST_CASE("AttentionGradient is the derivative of Attention") {
  run_trials(24, [](Trial& trial) {
    const Problem p = trial.index < 8 ? random_problem(trial, 5, 4) : random_variant(trial, 5, 4);
    const Run run(trial, p, Types::wide);
    const auto check = [&](const Array& actual, Values Operands::* operand) {
      const auto forward = [&](const Values& values) {
        Operands in = run.in;
        in.*operand = values;
        return attention_twin(p, softmax_twin(p, in), in.v).values;
      };
      trial.expect(actual, numerical_gradient(forward, run.in.*operand, run.grad.values), 32);
    };
    check(run.dq, &Operands::q);
    check(run.dk, &Operands::k);
    check(run.dv, &Operands::v);
  });
}

TEST_CASE("Attention passes a NaN on, and never reads the unwritten end of a cache") {
  run_trials(1, [](Trial& trial) {
    const Input q = trial.input({1, 1}, {1, 2, 1, 1}, DType::float32);
    const Input k = trial.input({2, not_a_number, not_a_number}, {1, 3, 1, 1}, DType::float32);
    const Input v = trial.input({5, 6, not_a_number}, {1, 3, 1, 1}, DType::float32);
    const Array out = trial.output(q.shape(), DType::float32), log_sum_exp = trial.output({1, 1, 2}, DType::float32);
    trial.device.run(kernels::Attention{q.view(), k.view(), v.view(), out.view(), log_sum_exp.view()});
    trial.expect(out, Expected(Values{5, not_a_number}), 0);
    trial.expect(log_sum_exp, Expected(Values{2, not_a_number}), 0);
  });
}

}  // namespace
}  // namespace tessera::test
