#include "cpu/product/crew.hpp"

#include <thread>

#include "cpu/product/region.hpp"
#include "product/product_twin.hpp"

namespace tessera::test {
namespace {

namespace cpu_product = detail::cpu::product;

/// Runs one task, and only once another thread, if there is one, has nothing to do.
void run_beside_idle_threads(int threads, const cpu_product::Product& product, const cpu_product::Crew::Body& body) {
  const detail::cpu::Context context{threads, std::make_shared<detail::cpu::MemoryPool>()};
  const std::int64_t floats = cpu_product::workspace_floats(DType::float32, product.out.rows, product.out.columns);
  cpu_product::Crew::run(context, threads, 1, floats, [&](std::int64_t task, const cpu_product::Worker& worker) {
    while (omp_get_num_threads() > 1 && !worker.crew->has_idle()) std::this_thread::yield();
    body(task, worker);
  });
}

TEST_CASE("idle threads that take over parts of a product change no bit") {
  Dice dice(21);
  const auto device = make_cpu_device(1);
  for (int round = 0; round < 6; ++round) {
    const std::int64_t m = dice.between(60, 100), n = dice.between(500, 700), k = dice.between(400, 700);
    HostMatrix a(dice, random_storage(dice), m, k), b(dice, random_storage(dice), k, n), out(dice, {}, m, n);
    const bool accumulate = dice.flip();
    const auto multiply = [&](int threads) {
      const cpu_product::Product product{cpu_product::Operand::of(a.upload(*device)),
                                         cpu_product::Operand::of(b.upload(*device)),
                                         cpu_product::Operand::of(out.upload(*device)), accumulate};
      run_beside_idle_threads(threads, product, [&](std::int64_t /*task*/, const cpu_product::Worker& worker) {
        cpu_product::multiply_region(product, {{0, m}, {0, n}}, worker);
      });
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
