#pragma once
// One rank's check of dispatch and combine. Every rank can work out what the others hold, so the twin sends nothing.

#include <cmath>

#include "comm/ranks.hpp"
#include "raw/caller_buffer.hpp"

namespace tessera::test {

/// Small whole numbers, so that every sum is exact in bfloat16.
class DispatchTrial {
 public:
  DispatchTrial(Rank& rank, const Axes& axes, std::uint32_t seed)
      : rank_(rank), axes_(axes), seed_(seed), dice_(seed * 100 + rank.index()) {
    Dice common(seed);
    own_experts_ = common.between(1, 3);
    k_ = common.between(1, 3);
    width_ = common.one_of({1, 5, 16});
    type_ = real_type(common);
    experts_ = own_experts_ * rank.mesh().size_of(axes);
  }

  void run() {
    const std::int64_t tokens = token_count(rank_.index());
    CallerBuffer choices = strided(DType::int32, {tokens, k_}), weights = strided(DType::float32, {tokens, k_});
    choices.assign([&](std::int64_t i) { return choice(rank_.index(), i); });
    weights.assign([&](std::int64_t i) { return bits_of(weight(rank_.index(), i), DType::float32); });
    const raw::DispatchPlan plan(rank_, choices.buffer(), experts_, axes_);
    const std::vector<Arrival> arrivals = expected_arrivals(plan);

    check_dispatch(plan, arrivals, DType::e4m3, std::nullopt);
    check_dispatch(plan, arrivals, type_, std::nullopt);
    check_dispatch(plan, arrivals, type_, weights.buffer());

    // Each expert adds its number to its rows. The last row belongs to nobody.
    CallerBuffer rows = strided(type_, {plan.rows() + 1, width_});
    rows.assign([&](std::int64_t i) {
      if (i / width_ == plan.rows()) return bits_of(NAN, type_);
      const auto [sender, assignment] = arrivals[i / width_];
      return bits_of(answer(sender, assignment, i % width_), type_);
    });
    check_combine(plan, rows, weights);
    check_weights_gradient(plan, rows);
  }

 private:
  struct Arrival {
    int sender;
    std::int64_t assignment;
  };

  std::int64_t token_count(int rank) const { return (seed_ + 5 * static_cast<std::int64_t>(rank)) % 4 * 3; }
  std::int64_t choice(int rank, std::int64_t assignment) const {
    return Dice(static_cast<std::uint32_t>(assignment) * 7919 + seed_ * 31 + rank).between(0, experts_ - 1);
  }
  static float weight(int rank, std::int64_t assignment) { return static_cast<float>((rank + assignment) % 4 - 1); }
  static float element(int rank, std::int64_t token, std::int64_t column) {
    return static_cast<float>((token + 3 * column + 7 * std::int64_t{rank}) % 17 - 8);
  }
  float answer(int rank, std::int64_t assignment, std::int64_t column) const {
    return element(rank, assignment / k_, column) + static_cast<float>(choice(rank, assignment));
  }

  static std::uint32_t bits_of(float value, DType dtype) {
    if (dtype == DType::e4m3) return nearest_code(value, dtype);
    return dtype == DType::float32 ? std::bit_cast<std::uint32_t>(value) : bfloat16(value).bits;
  }

  CallerBuffer strided(DType dtype, const Dims& shape) {
    return {rank_.device(), dice_, dtype, shape, dice_.flip() ? Order::rows : any_order(dice_)};
  }

  CallerBuffer own_tokens(DType dtype) {
    CallerBuffer tokens = strided(dtype, {token_count(rank_.index()), width_});
    tokens.assign([&](std::int64_t i) { return bits_of(element(rank_.index(), i / width_, i % width_), dtype); });
    return tokens;
  }

  std::vector<Arrival> expected_arrivals(const raw::DispatchPlan& plan) const {
    std::vector<Arrival> arrivals;
    std::vector<std::int32_t> sizes(own_experts_);
    const std::int64_t first = own_experts_ * rank_.mesh().index_in_group(rank_.index(), axes_);
    for (std::int64_t expert = 0; expert < own_experts_; ++expert) {
      for (const int sender : rank_.mesh().group(rank_.index(), axes_)) {
        for (std::int64_t i = 0; i < token_count(sender) * k_; ++i) {
          if (choice(sender, i) != first + expert) continue;
          arrivals.push_back({sender, i});
          ++sizes[expert];
        }
      }
    }
    expect(plan.rows() == std::ssize(arrivals) && plan.group_sizes() == sizes, "the sizes of the groups");
    return arrivals;
  }

  void check_dispatch(const raw::DispatchPlan& plan, const std::vector<Arrival>& arrivals, DType dtype,
                      const std::optional<raw::ConstBuffer>& weights) {
    const CallerBuffer tokens = own_tokens(dtype);
    CallerBuffer rows = strided(dtype, {plan.rows() + 1, width_});
    const std::uint32_t spare = rows.bits({plan.rows(), 0});
    raw::dispatch(plan, tokens.buffer(), rows.buffer(), weights);
    expect(rows.fetch() && rows.bits({plan.rows(), 0}) == spare, "nothing else to be written");
    for (std::int64_t i = 0; i < plan.rows() * width_; ++i) {
      const auto [sender, assignment] = arrivals[i / width_];
      const float value = element(sender, assignment / k_, i % width_) * (weights ? weight(sender, assignment) : 1);
      expect(rows.at({i / width_, i % width_}) == value, "each token at its experts");
    }
  }

  void check_combine(const raw::DispatchPlan& plan, const CallerBuffer& rows, const CallerBuffer& weights) {
    const Dims shape{token_count(rank_.index()), width_};
    CallerBuffer plain = strided(DType::float32, shape), weighted = strided(type_, shape);
    raw::InFlight first = raw::start_combine(plan, rows.buffer(), plain.buffer());
    raw::combine(plan, rows.buffer(), weighted.buffer(), weights.buffer());
    first.wait();
    expect(plain.fetch() && weighted.fetch(), "nothing else to be written");
    for (std::int64_t i = 0; i < element_count(shape); ++i) {
      const std::int64_t token = i / width_, column = i % width_;
      float sum = 0, weighted_sum = 0;
      for (std::int64_t assignment = token * k_; assignment < (token + 1) * k_; ++assignment) {
        sum += answer(rank_.index(), assignment, column);
        weighted_sum += answer(rank_.index(), assignment, column) * weight(rank_.index(), assignment);
      }
      expect(plain.at({token, column}) == sum && weighted.at({token, column}) == weighted_sum, "each token's sum");
    }
  }

  void check_weights_gradient(const raw::DispatchPlan& plan, const CallerBuffer& rows) {
    const std::int64_t tokens = token_count(rank_.index());
    const CallerBuffer gradient = own_tokens(type_);
    CallerBuffer dots = strided(DType::float32, {tokens, k_});
    raw::combine_wgrad(plan, rows.buffer(), gradient.buffer(), dots.buffer());
    expect(dots.fetch(), "nothing else to be written");
    for (std::int64_t i = 0; i < tokens * k_; ++i) {
      float dot = 0;
      for (std::int64_t j = 0; j < width_; ++j) dot += gradient.at({i / k_, j}) * answer(rank_.index(), i, j);
      expect(dots.at({i / k_, i % k_}) == dot, "each weight's gradient");
    }
  }

  Rank& rank_;
  Axes axes_;
  std::uint32_t seed_;
  Dice dice_;
  std::int64_t own_experts_, experts_, k_, width_;
  DType type_;
};

inline void try_dispatches(Rank& rank, const Axes& axes, std::uint32_t trials = 12) {
  for (std::uint32_t seed = 0; seed < trials; ++seed) DispatchTrial(rank, axes, seed).run();
}

}  // namespace tessera::test
