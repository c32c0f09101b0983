#include "cpu/memory_pool.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <vector>

#include "support/catch.hpp"
#include "support/narrow_types.hpp"

namespace tessera::test {
namespace {

using detail::cpu::MemoryPool;

constexpr std::int64_t mebibyte = 1 << 20;

struct LentBlock {
  std::shared_ptr<std::byte> start;
  std::int64_t bytes;
  std::byte mark;
};

TEST_CASE("blocks that are lent at the same time are aligned and never overlap") {
  Dice dice(31);
  const auto pool = std::make_shared<MemoryPool>(mebibyte / 16);
  std::vector<LentBlock> lent;
  for (int round = 0; round < 2000; ++round) {
    if (dice.between(0, 60) < std::ssize(lent)) {
      const auto block = lent.begin() + dice.between(0, std::ssize(lent) - 1);
      REQUIRE(block->start.get()[0] == block->mark);
      REQUIRE(block->start.get()[block->bytes - 1] == block->mark);
      lent.erase(block);
      continue;
    }
    const std::int64_t bytes = dice.between(1, dice.one_of({mebibyte / 8, mebibyte, 40 * mebibyte}));
    const LentBlock block{pool->take(bytes), bytes, static_cast<std::byte>(round)};
    const auto first = reinterpret_cast<std::intptr_t>(block.start.get());
    REQUIRE(first % 64 == 0);
    REQUIRE(std::ranges::all_of(lent, [&](const LentBlock& other) {
      const auto other_first = reinterpret_cast<std::intptr_t>(other.start.get());
      return first + bytes <= other_first || other_first + other.bytes <= first;
    }));
    block.start.get()[0] = block.start.get()[bytes - 1] = block.mark;
    lent.push_back(block);
  }
}

TEST_CASE("freed blocks join, and serve requests of other sizes") {
  const auto pool = std::make_shared<MemoryPool>(mebibyte / 16);
  std::vector<std::shared_ptr<std::byte>> small(15);
  for (auto& block : small) block = pool->take(mebibyte);
  const std::byte* first = small.front().get();
  const std::int64_t mapped = pool->mapped_bytes();
  REQUIRE(mapped >= 15 * mebibyte);
  for (std::size_t i = 0; i < small.size(); ++i) small[i * 7 % small.size()].reset();
  CHECK(pool->take(15 * mebibyte).get() == first);
  CHECK(pool->mapped_bytes() == mapped);
}

TEST_CASE("requests that keep growing do not make memory creep") {
  const auto pool = std::make_shared<MemoryPool>(mebibyte / 16);
  for (std::int64_t bytes = mebibyte; bytes < 300 * mebibyte; bytes += 3 * mebibyte) {
    const auto block = pool->take(bytes);
    REQUIRE(pool->mapped_bytes() <= bytes + 16 * mebibyte);
  }
}

TEST_CASE("small blocks that stay do not pin the pages of those that grow") {
  const auto resident_bytes = [] {
    std::int64_t size = 0, pages = 0;
    std::ifstream("/proc/self/statm") >> size >> pages;
    return pages * sysconf(_SC_PAGESIZE);
  };
  const auto pool = std::make_shared<MemoryPool>(mebibyte / 16);
  const auto take_and_use = [&](std::int64_t bytes) {
    std::shared_ptr<std::byte> block = pool->take(bytes);
    std::memset(block.get(), 1, bytes);
    return block;
  };
  const std::int64_t before = resident_bytes();
  REQUIRE(before > 0);
  std::vector<std::shared_ptr<std::byte>> kept;
  for (std::int64_t bytes = 35 * mebibyte; bytes < 100 * mebibyte; bytes += 5 * mebibyte) {
    const auto growing = take_and_use(bytes);
    kept.push_back(take_and_use(3 * mebibyte));
    CHECK(resident_bytes() - before < (bytes + 3 * mebibyte * std::ssize(kept)) * 5 / 4);
  }
  for (const auto& block : kept)
    CHECK(std::count(block.get(), block.get() + 3 * mebibyte, std::byte{1}) == 3 * mebibyte);
}

TEST_CASE("a request that the system refuses names its size, and leaves the pool usable") {
  const auto pool = std::make_shared<MemoryPool>(mebibyte / 16);
  const auto kept = pool->take(3 * mebibyte);
  CHECK_THROWS_WITH(pool->take(std::int64_t{1} << 59), says("asked for 549755813888 MiB with 3 MiB in use"));
  CHECK_THROWS_WITH(pool->take(INT64_MAX - 7), says("out of memory"));
  CHECK(pool->take(mebibyte) != kept);
}

}  // namespace
}  // namespace tessera::test
