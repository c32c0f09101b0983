// Multiplies fp8 codes and scales that the program owns, dense and grouped, and checks the results against a plain
// loop. It needs no tensor, layout or mesh, and links only tessera::core.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <random>
#include <tessera/raw.hpp>
#include <vector>

using tessera::DType;
using tessera::ScaleBlock;
namespace raw = tessera::raw;

namespace {

constexpr std::int64_t rows = 96, k = 256, n = 128, experts = 3, tile = 128;

/// What an e4m3 code stands for.
double decode(std::uint8_t code) {
  const int exponent = code >> 3 & 15, fraction = code & 7;
  const double size = exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
  return code < 128 ? size : -size;
}

/// Matrices as a trainer might keep them: row-major codes with k columns, and a scale for each `height` x 128 block.
struct Fp8Matrices {
  std::int64_t height;
  std::vector<std::uint8_t> codes;
  std::vector<float> scales;

  Fp8Matrices(std::int64_t lines, std::int64_t block_height, std::mt19937& random)
      : height(block_height), codes(lines * k), scales(lines / height * (k / tile)) {
    for (std::uint8_t& code : codes) code = static_cast<std::uint8_t>(random() % 127 + random() % 2 * 128);  // No NaN.
    for (float& scale : scales) scale = std::uniform_real_distribution(0.001F, 0.01F)(random);
  }

  double at(std::int64_t line, std::int64_t column) const {
    return decode(codes[line * k + column]) * scales[line / height * (k / tile) + column / tile];
  }
};

/// Whether row i of `y` is row i of `x` times the transposed weights of expert `expert_of_row[i]`. The bound is
/// for sums in float32.
bool check(const char* name, const std::vector<float>& y, const Fp8Matrices& x, const Fp8Matrices& w,
           const std::vector<int>& expert_of_row) {
  bool agrees = true;
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < n; ++j) {
      double sum = 0, magnitude = 0;
      for (std::int64_t l = 0; l < k; ++l) {
        const double term = x.at(i, l) * w.at(expert_of_row[i] * n + j, l);
        sum += term;
        magnitude += std::abs(term);
      }
      agrees = agrees && std::abs(y[i * n + j] - sum) <= 1e-5 * magnitude;
    }
  }
  std::printf("%s %s with a plain loop\n", name, agrees ? "agrees" : "DISAGREES");
  return agrees;
}

}  // namespace

int main() {
  std::mt19937 random(1);
  const Fp8Matrices x(rows, 1, random), w(experts * n, tile, random);
  std::vector<float> y(rows * n);

  // These only describe the memory. Weights are stored as [out, in], so the products take their transposes.
  const raw::Operand activations({x.codes.data(), DType::e4m3, {rows, k}},
                                 {x.scales.data(), DType::float32, {rows, k / tile}}, ScaleBlock{1, tile});
  const raw::Operand first_weights({w.codes.data(), DType::e4m3, {n, k}},
                                   {w.scales.data(), DType::float32, {n / tile, k / tile}}, ScaleBlock{tile, tile});
  const raw::Operand all_weights({w.codes.data(), DType::e4m3, {experts, n, k}},
                                 {w.scales.data(), DType::float32, {experts, n / tile, k / tile}},
                                 ScaleBlock{tile, tile});
  const raw::Buffer out{y.data(), DType::float32, {rows, n}};
  const auto device = tessera::make_cpu_device(tessera::available_threads());

  raw::gemm(*device, activations, first_weights.transposed(), out);
  const bool dense = check("gemm", y, x, w, std::vector(rows, 0));

  const std::vector<std::int32_t> group_sizes{40, 0, 56};
  raw::grouped_gemm(*device, activations, all_weights.transposed(), group_sizes, out);
  std::vector<int> expert_of_row;
  for (int expert = 0; expert < experts; ++expert)
    expert_of_row.insert(expert_of_row.end(), group_sizes[expert], expert);
  const bool grouped = check("grouped_gemm", y, x, w, expert_of_row);

  return dense && grouped ? 0 : 1;
}
