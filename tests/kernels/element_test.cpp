// Kernels that move, map and reduce elements.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/placement.hpp"
#include "kernels/trial.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

using kernels::BinaryOp;
using kernels::UnaryOp;

DType any_type(Dice& dice) {
  return dice.one_of({DType::float32, DType::bfloat16, DType::float16, DType::e4m3, DType::e5m2, DType::int32});
}

double zip_twin(BinaryOp op, double a, double b) {
  switch (op) {
    case BinaryOp::add: return a + b;
    case BinaryOp::subtract: return a - b;
    case BinaryOp::multiply: return a * b;
    case BinaryOp::divide: return a / b;
    case BinaryOp::maximum: return std::isnan(b) ? b : std::max(a, b);
    case BinaryOp::minimum: return std::isnan(b) ? b : std::min(a, b);
    case BinaryOp::power: return std::pow(a, b);
    default: return a == b ? 1 : 0;
  }
}

double gelu_tanh_argument(double x) { return std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x); }

/// How many times a function magnifies a rounding of its argument. It matters in the left tail of a GELU.
double condition(UnaryOp op, double x) {
  if (op == UnaryOp::gelu) return x < 0 ? 2 + x * x / 2 : 2;  // Twice the others: CUDA promises 4 ulps for erfcf.
  return op == UnaryOp::gelu_tanh && x < 0 ? 1 - 2 * gelu_tanh_argument(x) : 1;
}

double map_twin(UnaryOp op, double x) {
  switch (op) {
    case UnaryOp::exp: return std::exp(x);
    case UnaryOp::log: return std::log(x);
    case UnaryOp::sqrt: return std::sqrt(x);
    case UnaryOp::rsqrt: return 1 / std::sqrt(x);
    case UnaryOp::tanh: return std::tanh(x);
    case UnaryOp::sigmoid: return 1 / (1 + std::exp(-x));
    case UnaryOp::softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case UnaryOp::erf: return std::erf(x);
    case UnaryOp::gelu: return x == -infinity ? 0 : x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case UnaryOp::gelu_tanh: return x == -infinity ? 0 : x / (1 + std::exp(-2 * gelu_tanh_argument(x)));
    case UnaryOp::relu: return x < 0 ? 0 : x;
    case UnaryOp::abs: return std::abs(x);
    default: return x == -infinity ? 0 : x / (1 + std::exp(-x));
  }
}

constexpr UnaryOp unary_ops[] = {UnaryOp::exp,       UnaryOp::log,  UnaryOp::sqrt,     UnaryOp::rsqrt, UnaryOp::tanh,
                                 UnaryOp::sigmoid,   UnaryOp::silu, UnaryOp::softplus, UnaryOp::erf,   UnaryOp::gelu,
                                 UnaryOp::gelu_tanh, UnaryOp::relu, UnaryOp::abs};

std::vector<std::byte> bytes_of(Device& device, const Array& array) {
  std::vector<std::byte> bytes(array.bytes());
  device.read(array, bytes);
  return bytes;
}

TEST_CASE("Fill sets its view and nothing else") {
  run_trials(36, [](Trial& trial) {
    const std::int64_t size = element_count(shape_for(trial));
    const Input array = trial.random({size + 2}, any_type(trial), 9);
    trial.device.run(kernels::Fill{array.flat_part(1, size).view(shape_for(trial)), -6});
    Values expected = array.values;
    std::fill_n(expected.begin() + 1, size, -6);
    trial.expect(array, Expected(expected), 0);
  });
}

TEST_CASE("Copy keeps every bit between views of one type") {
  run_trials(96, [](Trial& trial) {
    const DType dtype = any_type(trial);
    const Placement source(trial, shape_for(trial), true), target(trial, shape_for(trial), false);
    const Array from = trial.device.empty(dtype, {source.span}), to = trial.output({target.span}, dtype);
    std::vector<std::byte> noise(from.bytes()), expected = bytes_of(trial.device, to);
    for (std::byte& byte : noise) byte = static_cast<std::byte>(trial.between(0, 255));
    trial.device.write(noise, from);
    trial.device.run(kernels::Copy{source.in(from), target.in(to)});
    const auto reads = positions(source.in(from)), writes = positions(target.in(to));
    const std::int64_t size = size_of(dtype);
    for (std::size_t i = 0; i < reads.size(); ++i)
      std::copy_n(&noise[reads[i] * size], size, &expected[writes[i] * size]);
    REQUIRE((bytes_of(trial.device, to) == expected));
  });
}

TEST_CASE("Copy converts between any two types with any strides") {
  run_trials(96, [](Trial& trial) {
    const Placement source(trial, shape_for(trial), true), target(trial, shape_for(trial), false);
    const Values whole = trial.input(trial.uniform(source.span, -8, 8), {source.span}, DType::int32).values;
    const Input from = trial.input(whole, {source.span}, any_type(trial));  // Every type holds these exactly.
    const Array to = trial.output({target.span}, any_type(trial));
    Values expected = trial.read(to);
    trial.device.run(kernels::Copy{source.in(from), target.in(to)});
    const auto reads = positions(source.in(from)), writes = positions(target.in(to));
    for (std::size_t i = 0; i < reads.size(); ++i) expected[writes[i]] = whole[reads[i]];
    trial.expect(to, Expected(expected), 0);
  });
}

TEST_CASE("Binary combines views with any strides") {
  run_trials(120, [](Trial& trial) {
    const bool integers = trial.between(0, 4) == 0;
    const auto op = integers ? trial.one_of({BinaryOp::add, BinaryOp::subtract, BinaryOp::multiply, BinaryOp::maximum,
                                             BinaryOp::minimum})
                             : static_cast<BinaryOp>(trial.between(0, 7));
    const auto operand = [&](std::int64_t size) {
      if (integers) return trial.random({size}, DType::int32, op == BinaryOp::multiply ? 4e4 : 1e9);
      Values values = trial.uniform(size, -2, 2);
      for (double& value : values) value = trial.one_of({value, value, value, value, 1.0, 0.0, infinity, not_a_number});
      return trial.input(values, {size}, trial.real_type());
    };
    const Dims shape = shape_for(trial);
    const Placement left(trial, shape, true), right(trial, shape, true);
    const bool in_place = trial.between(0, 2) == 0;
    const Input a = operand(in_place ? element_count(shape) : left.span), b = operand(right.span);
    const View a_view = in_place ? a.view(shape) : left.in(a);
    const Array out = in_place ? Array(a) : trial.output(shape, integers ? DType::int32 : trial.real_type());
    trial.device.run(kernels::Binary{op, a_view, right.in(b), out.view(shape)});
    const auto in_a = positions(a_view), in_b = positions(right.in(b));
    Expected expected(out.size());
    for (std::int64_t i = 0; i < out.size(); ++i) expected.add(i, zip_twin(op, a[in_a[i]], b[in_b[i]]));
    if (integers) {
      REQUIRE((trial.read(out) == expected.values));
    } else {
      trial.expect(out, expected, op == BinaryOp::power ? 8 : 1);  // CUDA promises 4 ulps for powf.
    }
  });
}

TEST_CASE("A power has the special cases of std::pow, and is accurate up to overflow") {
  run_trials(1, [](Trial& trial) {
    const Values edges{0.0, -0.0,    1,    -1,    0.5,  -0.5,  2,        -2,        3,
                       -3,  8388609, 1e10, 1e-40, 3e38, -3e38, infinity, -infinity, not_a_number};
    Values bases, exponents = trial.uniform(3000, -6, 6);
    for (const double exponent : trial.uniform(3000, -20, 20)) bases.push_back(std::exp2(exponent));
    for (const double base : edges) {
      bases.insert(bases.end(), edges.size(), base);
      exponents.insert(exponents.end(), edges.begin(), edges.end());
    }
    const Input a = trial.input(bases, {std::ssize(bases)}, f32), b = trial.input(exponents, a.shape(), f32);
    const Array out = trial.output(a.shape(), f32);
    trial.device.run(kernels::Binary{BinaryOp::power, a.view(), b.view(), out.view()});
    Expected expected(a.size());
    for (std::int64_t i = 0; i < a.size(); ++i) expected.add(i, std::pow(a[i], b[i]));
    trial.expect(out, expected, 8);
  });
}

TEST_CASE("Affine scales and shifts, in place too") {
  run_trials(24, [](Trial& trial) {
    const Input x = trial.random(shape_for(trial), trial.real_type());
    const Array out = trial.flip() ? Array(x) : trial.output(x.shape(), trial.real_type());
    trial.device.run(kernels::Affine{x.view(), out.view(), -1.75F, 0.625F});
    Expected expected(Values(x.size(), 0.625));
    for (std::int64_t i = 0; i < x.size(); ++i) expected.add(i, -1.75 * x[i]);
    trial.expect(out, expected, 2);
  });
}

TEST_CASE("Unary is accurate over the whole range of floats") {
  run_trials(4, [](Trial& trial) {
    Values values = trial.uniform(trial.index == 0 ? 40000 : trial.between(0, 999), -110, 110);
    for (const double exponent : trial.uniform(2000, -149, 127)) values.push_back(std::exp2(exponent));
    for (const double exponent : trial.uniform(2000, -30, 127)) values.push_back(-std::exp2(exponent));
    for (const double small : trial.uniform(4000, -3, 3)) values.push_back(small);
    values.insert(values.end(), {0.0, -0.0, 1, 88.72, 88.73, -87.3, 3e38, -3e38, infinity, -infinity, not_a_number});
    const Input x = trial.input(values, {std::ssize(values)}, trial.index % 2 == 0 ? DType::float32 : DType::bfloat16);
    for (const UnaryOp op : unary_ops) {
      INFO("operation " << static_cast<int>(op));
      const Array out = trial.output(x.shape(), trial.index < 2 ? DType::float32 : DType::bfloat16);
      trial.device.run(kernels::Unary{op, x.view(), out.view()});
      Expected expected(x.size());
      for (std::int64_t i = 0; i < x.size(); ++i)
        expected.add(i, map_twin(op, x[i]), std::abs(map_twin(op, x[i])) * condition(op, x[i]));
      trial.expect(out, expected, 6);
    }
  });
}

TEST_CASE("UnaryGradient is the derivative of Unary") {
  run_trials(12, [](Trial& trial) {
    const Dims shape{trial.index == 0 ? 0 : trial.between(1, 40)};
    for (const UnaryOp op : unary_ops) {
      INFO("operation " << static_cast<int>(op));
      const bool positive = op == UnaryOp::log || op == UnaryOp::sqrt || op == UnaryOp::rsqrt;
      const Input x = trial.input(trial.uniform(shape[0], positive ? 0.2 : -4, 4), shape, trial.real_type());
      const Input grad = trial.random(shape, trial.real_type());
      const Array dx = trial.output(shape, trial.real_type());
      trial.device.run(kernels::UnaryGradient{op, x.view(), grad.view(), dx.view()});
      const auto forward = [&](Values values) {
        for (double& value : values) value = map_twin(op, value);
        return values;
      };
      trial.expect(dx, numerical_gradient(forward, x.values, grad.values), 8);
    }
  });
}

TEST_CASE("Gradients of saturating functions reach their limits") {
  run_trials(1, [](Trial& trial) {
    const Input x = trial.input({-infinity, -1e30, 1e30, infinity, not_a_number}, {5}, DType::float32);
    const Array grad = trial.device.full(DType::float32, {5}, 3), dx = trial.output({5}, DType::float32);
    for (const UnaryOp op :
         {UnaryOp::tanh, UnaryOp::sigmoid, UnaryOp::silu, UnaryOp::erf, UnaryOp::gelu, UnaryOp::gelu_tanh}) {
      trial.device.run(kernels::UnaryGradient{op, x.view(), grad.view(), dx.view()});
      const double far_right = map_twin(op, infinity) == infinity ? 3 : 0;
      trial.expect(dx, Expected(Values{0, 0, far_right, far_right, not_a_number}), 0);
    }
  });
}

TEST_CASE("Gradients of relu and abs follow PyTorch at 0 and at NaN") {
  run_trials(1, [](Trial& trial) {
    const Input x = trial.input({-1, -0.0, 0, 1, not_a_number}, {5}, f32);
    const Input grad = trial.input({infinity, 3, 3, 3, 3}, {5}, f32);
    const Array dx = trial.output({5}, f32);
    trial.device.run(kernels::UnaryGradient{UnaryOp::relu, x.view(), grad.view(), dx.view()});
    trial.expect(dx, Expected(Values{0, 0, 0, 3, 3}), 0);
    trial.device.run(kernels::UnaryGradient{UnaryOp::abs, x.view(), grad.view(), dx.view()});
    trial.expect(dx, Expected(Values{-infinity, 0, 0, 3, 0}), 0);
  });
}

TEST_CASE("Reduce sums and maximises the middle dimension") {
  const std::vector<Dims> shapes{{0, 3, 2},     {2, 0, 3},  {2, 3, 0},    {1, 1, 1},      {7, 13, 1},    {900, 77, 1},
                                 {2, 70001, 1}, {3, 5, 19}, {2, 4500, 3}, {1, 130, 1100}, {40, 2, 2050}, {3, 1, 5}};
  run_trials(24, [&](Trial& trial) {
    const Dims shape = shapes[trial.index / 2];
    const std::int64_t count = shape[1], inner = shape[2];
    Values values = trial.uniform(element_count(shape), -3, trial.one_of({-1.0, 3.0}));
    if (shape[0] > 1 && !values.empty()) values[trial.between(0, count * inner - 1)] = not_a_number;
    const Input x = trial.input(values, shape, trial.real_type());
    const Array out = trial.output({shape[0], inner}, trial.real_type());
    const Reduction op = trial.index % 2 == 0 ? Reduction::sum : Reduction::max;
    trial.device.run(kernels::Reduce{op, x.view(), out.view()});
    Expected expected(out.size());
    if (op == Reduction::max) std::ranges::fill(expected.values, -infinity);
    for (std::int64_t i = 0; i < x.size(); ++i) {
      const std::int64_t at = i / (count * inner) * inner + i % inner;
      if (op == Reduction::sum) {
        expected.add(at, x[i]);
      } else {
        expected.values[at] = zip_twin(BinaryOp::maximum, expected.values[at], x[i]);
      }
    }
    trial.expect(out, expected, 8);
  });
}

TEST_CASE("SumSquares adds to its total") {
  run_trials(24, [](Trial& trial) {
    const Input x = trial.random(shape_for(trial), trial.real_type());
    const Array total = trial.device.full(DType::float32, {}, 2.5F);
    trial.device.run(kernels::SumSquares{x.view(), total.view()});
    Expected expected(Values{2.5});
    for (const double value : x.values) expected.add(0, value * value);
    trial.expect(total, expected, 4);
  });
}

TEST_CASE("Sums keep growing where one running float would stall") {
  run_trials(1, [](Trial& trial) {
    constexpr std::int64_t count = 40'000'000;
    const Array x = trial.device.full(DType::bfloat16, {count}, 1.0078125F);
    const Array total = trial.device.full(DType::float32, {}, 0);
    trial.device.run(kernels::SumSquares{x.view(), total.view()});
    trial.expect(total, Expected(Values{count * 1.0078125 * 1.0078125}), 8);
    for (const std::int64_t inner : {1, 40}) {
      const Array sums = trial.output({1, inner}, DType::float32);
      const std::int64_t rows = count / inner;
      trial.device.run(kernels::Reduce{Reduction::sum, x.view({1, rows, inner}), sums.view()});
      trial.expect(sums, Expected(Values(inner, static_cast<double>(rows) * 1.0078125)), 16);
    }
  });
}

Array normal_values(Trial& trial, const Box& box, const Dims& whole, std::uint64_t seed, DType dtype) {
  Array out = trial.output(box.extents, dtype);
  trial.device.run(kernels::RandomNormal{out.view(), box.origin, whole, seed, 0.5F});
  return out;
}

TEST_CASE("A part of RandomNormal equals that part of the whole") {
  run_trials(36, [](Trial& trial) {
    const Dims shape = shape_for(trial);
    Box box = Box::whole(shape);
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      if (trial.flip()) continue;
      box.origin[dim] = trial.between(0, shape[dim] / 2);
      box.extents[dim] = trial.between(shape[dim] / 3, shape[dim] - box.origin[dim]);
    }
    const DType dtype = trial.real_type();
    const Array whole = normal_values(trial, Box::whole(shape), shape, 7, DType::float32);
    const Values all = trial.read(trial.device.convert(whole, dtype));
    Values expected;
    for (const std::int64_t at : positions(whole.view().part(box))) expected.push_back(all[at]);
    REQUIRE((trial.read(normal_values(trial, box, shape, 7, dtype)) == expected));
  });
}

TEST_CASE("RandomNormal is normal, and independent across positions and seeds") {
  run_trials(1, [](Trial& trial) {
    constexpr std::int64_t count = 200'000;
    const auto draw = [&](std::int64_t first, std::uint64_t seed) {
      return trial.read(normal_values(trial, {{first}, {count}}, {std::int64_t{1} << 40}, seed, DType::float32));
    };
    Values x = draw(0, 1);
    const double limit = 5 / std::sqrt(count);  // Five standard errors.
    const auto correlation = [&](const Values& y) {
      return std::inner_product(x.begin(), x.end(), y.begin(), 0.0) / (0.25 * count);
    };
    CHECK(std::abs(correlation(x) - 1) < std::sqrt(2) * limit);
    for (const Values& other : {draw(1, 1), draw(std::int64_t{1} << 32, 1), draw(0, 2), draw(1, 0)}) {
      CHECK(std::abs(correlation(other)) < limit);
    }
    std::ranges::sort(x);
    double distance = 0;  // Kolmogorov and Smirnov's, which exceeds half the limit once in 100,000 times.
    for (std::int64_t i = 0; i < count; ++i) {
      distance = std::max(distance, std::abs(std::erfc(-x[i] * std::sqrt(2)) / 2 - static_cast<double>(i) / count));
    }
    CHECK(distance < limit / 2);
  });
}

}  // namespace
}  // namespace tessera::test
