#include "cpu/gemm/crew.hpp"

#include <thread>

#include "cpu/gemm/block.hpp"
#include "product/product_twin.hpp"
#include "support/bfloat16_units.hpp"

namespace tessera::test {
namespace {

namespace cpu_gemm = detail::cpu::gemm;

/// Computes the block once another thread, if there is one, has nothing to do. Returns how many parts others took.
int multiply_beside_idle_threads(int threads, const cpu_gemm::Block& block) {
  const detail::cpu::Context context{threads, units_under_test()};
  int hand_overs = 0;
  const auto multiply = [&](std::int64_t /*task*/, std::int64_t /*next*/, const cpu_gemm::Worker& worker) {
    while (threads > 1 && !worker.crew->has_idle()) std::this_thread::yield();
    cpu_gemm::multiply_block(block, nullptr, worker);
    if (threads > 1) hand_overs = worker.crew->hand_overs();
  };
  cpu_gemm::Crew::run(context, threads, 1, cpu_gemm::workspace_floats(block, context.units), multiply,
                      std::chrono::hours(1));
  return hand_overs;
}

TEST_CASE("an idle thread does take over part of a large product, and of a sum of two") {
  Dice dice(22);
  const auto device = make_cpu_device(1);
  constexpr std::int64_t m = 60, n = 640, k = 700;
  HostMatrix a(dice, {DType::bfloat16}, m, k), b(dice, {DType::bfloat16}, k, n), out(dice, {DType::float32}, m, n);
  const std::size_t count = GENERATE(1, 2);
  const auto multiply = [&](int threads) {
    const cpu_gemm::Product term{cpu_gemm::Operand::of(a.upload(*device)), cpu_gemm::Operand::of(b.upload(*device)),
                                 cpu_gemm::Operand::of(out.upload(*device)), false};
    const std::vector terms(count, term);
    CHECK((multiply_beside_idle_threads(threads, {terms, {{0, m}, {0, n}}}) > 0) == (threads > 1));
    return out.read_back(*device);
  };
  const auto compare = [&] { require_identical(multiply(2), multiply(1)); };
  compare();
  for_each_dot_product(compare);
}

TEST_CASE("idle threads that take over parts of a product change no bit") {
  Dice dice(21);
  const auto device = make_cpu_device(1);
  for (int round = 0; round < 6; ++round) {
    const std::int64_t m = dice.between(60, 100), n = dice.between(500, 700), k = dice.between(400, 700);
    const auto storage = [&](bool left) {
      return round % 3 == 0 ? random_storage(dice) : recipe_storage(dice, round % recipe_count, left);
    };
    HostMatrix a(dice, storage(true), m, k), b(dice, storage(false), k, n);
    HostMatrix out(dice, {round % 2 == 0 ? DType::float32 : DType::bfloat16}, m, n);
    const bool accumulate = dice.flip();
    const auto multiply = [&](int threads) {
      const cpu_gemm::Product product{cpu_gemm::Operand::of(a.upload(*device)),
                                      cpu_gemm::Operand::of(b.upload(*device)),
                                      cpu_gemm::Operand::of(out.upload(*device)), accumulate};
      multiply_beside_idle_threads(threads, {{&product, 1}, {{0, m}, {0, n}}});
      return out.read_back(*device);
    };
    CAPTURE(m, n, k, accumulate);
    for_each_multiplier([&] {
      const std::vector<float> alone = multiply(1);
      for (const int threads : {2, 4}) require_identical(multiply(threads), alone);
    });
  }
}

}  // namespace
}  // namespace tessera::test
