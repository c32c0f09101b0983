#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "machine.hpp"
#include "tessera/runtime/dtype.hpp"

namespace emulator {
namespace {

std::array<float, 256> fp8_values(int mantissa_bits) {
  const int exponents = 1 << (7 - mantissa_bits), mantissas = 1 << mantissa_bits;
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code / mantissas, mantissa = code % mantissas;
    float value = std::ldexp(static_cast<float>(exponent == 0 ? 2 * mantissa : mantissas + mantissa),
                             exponent - (exponents / 2 - 1) - mantissa_bits);
    if (mantissa_bits == 3 ? code == 127 : exponent == exponents - 1) {
      value = mantissa == 0 ? std::numeric_limits<float>::infinity() : std::numeric_limits<float>::quiet_NaN();
    }
    values[code] = value;
    values[code + 128] = -value;
  }
  return values;
}

}  // namespace

std::int64_t element_bytes(cudaDataType type) { return type == CUDA_R_32F ? 4 : type == CUDA_R_16BF ? 2 : 1; }

float read_element(const void* data, cudaDataType type, std::int64_t index) {
  static const std::array e4m3 = fp8_values(3), e5m2 = fp8_values(2);
  if (type == CUDA_R_32F) return static_cast<const float*>(data)[index];
  if (type == CUDA_R_16BF) return static_cast<float>(static_cast<const tessera::bfloat16*>(data)[index]);
  return (type == CUDA_R_8F_E4M3 ? e4m3 : e5m2)[static_cast<const std::uint8_t*>(data)[index]];
}

void write_element(void* data, cudaDataType type, std::int64_t index, double value) {
  if (type == CUDA_R_32F) {
    static_cast<float*>(data)[index] = static_cast<float>(value);
  } else {
    static_cast<tessera::bfloat16*>(data)[index] = tessera::bfloat16(static_cast<float>(value));
  }
}

double dot(const float* a, const float* b, std::int64_t count) {
  double even = 0, odd = 0;
  for (std::int64_t i = 0; i + 1 < count; i += 2) {
    even += double{a[i]} * b[i];
    odd += double{a[i + 1]} * b[i + 1];
  }
  return even + odd + (count % 2 == 1 ? double{a[count - 1]} * b[count - 1] : 0);
}

}  // namespace emulator
