#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "support/catch.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera::test {
namespace {

using detail::View;
using detail::kernels::Gemm;

constexpr std::uint8_t e4m3_one = 0x38;
constexpr std::uint8_t e4m3_two = 0x40;

std::int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return std::int64_t{usage.ru_maxrss} * 1024;
}

TEST_CASE("a product never holds a widened copy of its weights") {
  constexpr std::int64_t side = 8192;
  constexpr std::int64_t most_rows = 16;
  std::vector<std::uint8_t> weights(side * side, e4m3_one);
  std::vector<float> x(most_rows * side, 1);
  std::vector<bfloat16> out(most_rows * side, bfloat16(-1));
  const View stored = View::of(weights.data(), DType::e4m3, {side, side});
  const auto device = make_cpu_device(2);

  const std::int64_t before = peak_resident_bytes();
  for (const std::int64_t rows : {std::int64_t{1}, most_rows}) {
    for (const View& b : {stored, stored.transposed()}) {
      device->run(Gemm{{View::of(x.data(), DType::float32, {rows, side})},
                       {b},
                       View::of(out.data(), DType::bfloat16, {rows, side})});
      CHECK(static_cast<float>(out[rows * side - 1]) == side);
    }
  }
  const std::int64_t widened_bytes = side * side * size_of(DType::float32);
  CHECK(peak_resident_bytes() - before < widened_bytes / 16);
}

TEST_CASE("the elements of an operand may lie more than 4 GiB apart") {
  static constexpr std::int64_t stride = (std::int64_t{1} << 32) + 64;
  constexpr std::int64_t side = 40;
  // Only the two pages that are written take memory.
  void* mapped =
      mmap(nullptr, stride + side, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(mapped != MAP_FAILED);
  const std::shared_ptr<std::uint8_t> codes(static_cast<std::uint8_t*>(mapped),
                                            [](void* block) { munmap(block, stride + side); });
  std::fill_n(codes.get(), side, e4m3_one);
  std::fill_n(codes.get() + stride, side, e4m3_two);
  View far = View::of(codes.get(), DType::e4m3, {2, side});
  far.strides[0] = stride;

  const auto device = make_cpu_device(1);
  std::vector<float> out(side * side);
  device->run(Gemm{{far}, {far.transposed()}, View::of(out.data(), DType::float32, {2, 2})});
  CHECK(std::vector(out.begin(), out.begin() + 4) == std::vector<float>{40, 80, 80, 160});
  device->run(Gemm{{far.transposed()}, {far}, View::of(out.data(), DType::float32, {side, side})});
  CHECK(out == std::vector<float>(side * side, 5));
}

}  // namespace
}  // namespace tessera::test
