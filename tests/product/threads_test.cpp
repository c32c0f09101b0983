// The CPU device's threads, and what it chooses from the machine.

#include <omp.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <stdexcept>

#include "cpu/bfloat16/pair_kernels.hpp"
#include "cpu/parallel.hpp"
#include "product/product_twin.hpp"
#include "runtime/host_limits.hpp"
#include "support/bfloat16_units.hpp"
#include "support/scratch_folder.hpp"

namespace tessera::test {
namespace {

namespace cpu = detail::cpu;

TEST_CASE("every task runs once, and no two threads at a time have one number") {
  Dice dice(1);
  for (const int threads : {1, 2, 3, 7}) {
    const cpu::Context context{threads, units_under_test()};
    for (int round = 0; round < 300; ++round) {
      std::vector<int> runs(dice.between(0, 40));
      std::vector<std::atomic<int>> users(threads);
      std::atomic<bool> shared = false;
      const auto shares = dice.one_of({cpu::TaskQueue::Shares::consecutive, cpu::TaskQueue::Shares::alternating});
      cpu::run_tasks(context, true, std::ssize(runs), shares, [&](std::int64_t task, int thread) {
        if (++users.at(thread) > 1) shared = true;
        ++runs.at(task);
        std::this_thread::yield();
        --users.at(thread);
      });
      REQUIRE(runs == std::vector(runs.size(), 1));
      REQUIRE_FALSE(shared);
    }
  }
}

TEST_CASE("a thread that gets no turn leaves its share to the others") {
  for (const auto shares : {cpu::TaskQueue::Shares::consecutive, cpu::TaskQueue::Shares::alternating}) {
    std::vector<int> runs(23);
    cpu::TaskQueue(23, 4, shares).drain(2, [&](std::int64_t task) { ++runs.at(task); });
    CHECK(runs == std::vector(23, 1));
  }
}

TEST_CASE("helpers wake from their sleep, and their exceptions reach the caller") {
  cpu::ThreadPool pool(3);
  for (int round = 0; round < 3; ++round) {
    std::atomic<int> arrived = 0;
    const auto meet = [&](int thread) {
      ++arrived;
      while (arrived < 3) std::this_thread::yield();
      if (thread == round) throw std::runtime_error("failed");
    };
    CHECK_THROWS_WITH(pool.run(meet), "failed");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST_CASE("a product is whole where OpenMP grants fewer threads than it is asked for") {
  Dice dice(2);
  const int levels = omp_get_max_active_levels(), team = omp_get_max_threads();
  for (const DType dtype : {DType::bfloat16, DType::int8}) {
    HostMatrix a(dice, {dtype}, 130, 200), b(dice, {dtype, true}, 200, 300), out(dice, {}, 130, 300);
    for_each_multiplier([&] {
      const auto multiply = [&] {
        const auto device = make_device(4);
        device->run(kernels::Gemm{a.upload(*device), b.upload(*device), out.upload(*device).values});
        return out.read_back(*device);
      };
      omp_set_num_threads(4);
      omp_set_max_active_levels(0);
      const std::vector<float> alone = multiply();
      CHECK(omp_get_max_threads() == 4);
      omp_set_max_active_levels(levels);
      omp_set_num_threads(team);
      require_identical(alone, multiply());
    });
  }
}

TEST_CASE("the CPU quota is the tightest of a process's control groups") {
  const auto quota = [](const std::string& memberships, std::map<std::string, std::string> files) {
    const ScratchFolder root;
    files["../../../proc/self/cgroup"] = memberships;
    for (const auto& [name, text] : files) {
      const auto path = (std::filesystem::path(root / "sys/fs/cgroup") / name).lexically_normal();
      std::filesystem::create_directories(path.parent_path());
      std::ofstream(path) << text << '\n';
    }
    return detail::cores_in_quota(root / "").value_or(0);
  };
  CHECK(quota("", {}) == 0);
  CHECK(quota("0::/", {{"cpu.max", "max 100000"}}) == 0);
  CHECK(quota("0::/", {{"cpu.max", "150000 100000"}}) == 2);
  CHECK(quota("0::/", {{"cpu.max", "1000 100000"}}) == 1);
  CHECK(quota("0::/pod/job", {{"pod/cpu.max", "300000 100000"}, {"pod/job/cpu.max", "800000 100000"}}) == 3);
  CHECK(quota("0::/pod/job", {{"pod/other/cpu.max", "100000 100000"}}) == 0);
  const std::string first_version = "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/1f:2\n0::/";
  CHECK(quota(first_version, {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}) == 0);
  CHECK(quota(first_version, {{"cpu/cpu.cfs_quota_us", "200000"}, {"cpu/cpu.cfs_period_us", "50000"}}) == 4);
}

TEST_CASE("spare memory is the host's, or what a control group has left") {
  const ScratchFolder root;
  std::filesystem::create_directories(root / "proc/self");
  std::filesystem::create_directories(root / "sys/fs/cgroup/job");
  CHECK(detail::spare_memory(root / "") == 0);
  root.write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 100 kB\n");
  root.write("proc/self/cgroup", "0::/job\n");
  root.write("sys/fs/cgroup/job/memory.max", "max\n");
  CHECK(detail::spare_memory(root / "") == 102'400);
  root.write("sys/fs/cgroup/job/memory.max", "50000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 20000\nfile 25000\n");
  CHECK(detail::spare_memory(root / "") == 30'000);
}

TEST_CASE("bfloat16 units are used only where they are the faster ones") {
  using enum cpu::Arithmetic;
  CHECK(cpu::fastest_arithmetic({.amd = true}) == float32);                           // Zen 3
  CHECK(cpu::fastest_arithmetic({.avx512_bf16 = true, .amd = true}) == avx512_bf16);  // Zen 4 and 5
  CHECK(cpu::fastest_arithmetic({.avx512_bf16 = true, .amx = true}) == onednn);       // Sapphire Rapids
  CHECK(cpu::fastest_arithmetic({.avx512_bf16 = true}) == float32);                   // The same with AMX hidden

  const auto chosen = [](const char* name) {
    struct Unset {
      ~Unset() { unsetenv("TESSERA_CPU_ARITHMETIC"); }
    } unset;
    setenv("TESSERA_CPU_ARITHMETIC", name, 1);
    return cpu::chosen_bfloat16_units();
  };
  CHECK(chosen("float32").kernels == nullptr);
  CHECK_THROWS_WITH(chosen("amx"), says("TESSERA_CPU_ARITHMETIC: 'amx' is not float32"));
  if (cpu::avx512_pair_kernels() == nullptr) CHECK_THROWS_WITH(chosen("avx512_bf16"), says("this processor lacks"));
}

}  // namespace
}  // namespace tessera::test
