#include "quant/reference.hpp"

#include <cmath>

#include "support/narrow_types.hpp"

namespace tessera::test {

Floats rounded(const Floats& block, DType type, float range, float least) {
  float scale = range / (type == DType::int8 ? 127.5F : type == DType::e4m3 ? 448.0F : 57344.0F);
  if (scale < 0x1p-63F) scale = 1;
  Floats values = block;
  for (float& value : values) {
    const float quotient = value / scale;
    value = scale * (type == DType::int8 ? std::clamp(std::nearbyint(quotient), least, 127.0F)
                                         : value_of(nearest_code(quotient, type), type));
  }
  return values;
}

Rounding by_absmax(DType type, float least) {
  return [=](const Floats& block) { return rounded(block, type, static_cast<float>(largest_magnitude(block)), least); };
}

Rounding by_power_of_two(DType type) {
  return [=](const Floats& block) {
    const double bound = type == DType::e4m3 ? 448 : 57344;
    return rounded(block, type,
                   static_cast<float>(bound * std::exp2(std::ceil(std::log2(largest_magnitude(block) / bound)))));
  };
}

Rounding by_minmax(float factor) {
  return [=](const Floats& block) {
    const float low = factor * std::min(std::ranges::min(block), 0.0F),
                high = factor * std::max(std::ranges::max(block), 0.0F);
    const float scale = high == low ? 1 : (high - low) / 255;
    const float zero = std::nearbyint(-128 - low / scale);
    Floats values = block;
    for (float& value : values)
      value = (std::clamp(std::nearbyint(value / scale + zero), -128.0F, 127.0F) - zero) * scale;
    return values;
  };
}

Floats in_blocks(const Floats& matrix, std::int64_t columns, std::int64_t height, std::int64_t width,
                 const Rounding& rounding) {
  std::map<std::pair<std::int64_t, std::int64_t>, std::vector<std::int64_t>> members;
  for (std::int64_t i = 0; i < std::ssize(matrix); ++i)
    members[{i / columns / height, i % columns / width}].push_back(i);
  Floats result = matrix;
  for (const auto& [place, positions] : members) {
    Floats block(positions.size());
    for (std::size_t i = 0; i < block.size(); ++i) block[i] = matrix[positions[i]];
    block = rounding(block);
    for (std::size_t i = 0; i < block.size(); ++i) result[positions[i]] = block[i];
  }
  return result;
}

Passes products_of(const Problem& problem, const std::array<Floats, 6>& factors) {
  const auto& [m, k, n, lhs, rhs, grad, sizes] = problem;
  std::vector<std::int64_t> group_of(sizes.empty() ? m : 0, 0);
  for (std::int64_t group = 0; group < std::ssize(sizes); ++group) group_of.insert(group_of.end(), sizes[group], group);
  std::vector<double> out(m * n), dlhs(m * k), drhs(rhs.size());
  const std::array<const float*, 6> f{factors[0].data(), factors[1].data(), factors[2].data(),
                                      factors[3].data(), factors[4].data(), factors[5].data()};
  for (std::int64_t i = 0; i < std::ssize(group_of); ++i) {
    for (std::int64_t l = 0; l < k; ++l) {
      for (std::int64_t j = 0, weight = (group_of[i] * k + l) * n; j < n; ++j, ++weight) {
        out[i * n + j] += double{f[0][i * k + l]} * f[1][weight];
        dlhs[i * k + l] += double{f[2][i * n + j]} * f[3][weight];
        drhs[weight] += double{f[4][i * k + l]} * f[5][i * n + j];
      }
    }
  }
  return {{out.begin(), out.end()}, {dlhs.begin(), dlhs.end()}, {drhs.begin(), drhs.end()}};
}

Floats random_matrix(std::mt19937& engine, std::int64_t rows, std::int64_t columns, float size) {
  std::normal_distribution<float> normal;
  Floats values(rows * columns);
  for (std::int64_t i = 0; i < rows * columns; ++i) {
    const auto gain = (1 + i / columns % 3) * (1 + i % columns / 50);
    values[i] = normal(engine) * size * static_cast<float>(gain);
  }
  return values;
}

Problem random_problem(std::uint32_t seed, std::int64_t m, std::int64_t k, std::int64_t n,
                       const std::vector<std::int32_t>& sizes) {
  std::mt19937 engine(seed);
  return {m,
          k,
          n,
          random_matrix(engine, m, k),
          random_matrix(engine, std::max<std::int64_t>(std::ssize(sizes), 1) * k, n, 0.05F),
          random_matrix(engine, m, n, 1e-3F),
          sizes};
}

}  // namespace tessera::test
