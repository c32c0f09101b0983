#include "kernels/trial.hpp"

#include <algorithm>
#include <cmath>

#include "support/catch.hpp"

namespace tessera::test {

Expected::Expected(const Values& exact) : Expected(std::ssize(exact)) {
  for (std::int64_t i = 0; i < std::ssize(exact); ++i) add(i, exact[i]);
}

void Expected::add(std::int64_t index, double term) { add(index, term, std::abs(term)); }

void Expected::add(std::int64_t index, double term, double magnitude) {
  values[index] += term;
  magnitudes[index] += magnitude;
}

Values Trial::uniform(std::int64_t count, double least, double most) {
  constexpr std::int64_t steps = 1 << 30;
  Values values(count);
  for (double& value : values) value = least + (most - least) * static_cast<double>(between(0, steps - 1)) / steps;
  return values;
}

Input Trial::input(const Values& values, const Dims& shape, DType dtype) {
  if (dtype == DType::int32) {
    const std::vector<std::int32_t> whole(values.begin(), values.end());
    return {device.upload<std::int32_t>(whole, shape), {whole.begin(), whole.end()}};
  }
  const std::vector<float> wide(values.begin(), values.end());
  const Array array = device.convert(device.upload<float>(wide, shape), dtype);
  return {array, read(array)};
}

Input Trial::random(const Dims& shape, DType dtype, double spread) {
  return input(uniform(element_count(shape), -spread, spread), shape, dtype);
}

Array Trial::output(const Dims& shape, DType dtype) { return device.full(dtype, shape, -416); }

Values Trial::read(const Array& array) {
  const std::vector<float> wide = device.download<float>(array);
  history_.insert(history_.end(), wide.begin(), wide.end());
  if (array.dtype() != DType::int32) return {wide.begin(), wide.end()};
  const std::vector<std::int32_t> whole = device.download<std::int32_t>(array);
  return {whole.begin(), whole.end()};
}

void Trial::expect(const Array& actual, const Expected& expected, double roundings) {
  const Values values = read(actual);
  REQUIRE(values.size() == expected.values.size());
  const double storage = actual.dtype() == DType::bfloat16 ? 0x1p-8 : 0;
  const double underflow = roundings > 0 ? 1e-35 : 0;  // A subnormal factor may count as zero.
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double exact = expected.values[i];
    const double bound = roundings * 0x1p-24 * expected.magnitudes[i] + storage * std::abs(exact) + underflow;
    const bool special = !std::isfinite(static_cast<float>(exact));
    const bool same = values[i] == static_cast<float>(exact) || (std::isnan(exact) && std::isnan(values[i]));
    if (same || (!special && std::abs(values[i] - exact) <= bound)) continue;
    FAIL("element " << i << " of " << to_string(actual.dtype()) << to_string(actual.shape()) << " is " << values[i]
                    << ", not " << exact << ": off by " << values[i] - exact << " where " << bound << " is allowed");
  }
}

void run_trials(int count, const std::function<void(Trial&)>& body,
                void (*for_each_form)(const std::function<void()>&)) {
  const auto run_on = [&](int threads, int index) {
    INFO("trial " << index << " on " << threads << " threads");
    const auto device = make_device(threads);
    Trial trial(*device, index);
    body(trial);
    return trial.history();
  };
  for_each_form([&] {
    for (int index = 0; index < count; ++index) {
      const std::vector<float> alone = run_on(1, index), shared = run_on(3, index);
      INFO("trial " << index << " on 3 threads and on 1");
      require_identical(shared, alone);
    }
  });
}

Expected numerical_gradient(const std::function<Values(const Values&)>& function, Values x, const Values& grad) {
  constexpr double step = 1e-6;
  Expected gradient(std::ssize(x));
  double largest = 1;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double center = x[i];
    x[i] = center + step;
    const Values above = function(x);
    x[i] = center - step;
    const Values below = function(x);
    x[i] = center;
    for (std::size_t j = 0; j < grad.size(); ++j) gradient.values[i] += (above[j] - below[j]) / (2 * step) * grad[j];
    largest = std::max(largest, std::abs(gradient.values[i]));
  }
  std::ranges::fill(gradient.magnitudes, largest);
  return gradient;
}

std::vector<std::int64_t> positions(const View& view) {
  std::vector<std::int64_t> result{view.offset};
  for (std::size_t dim = 0; dim < view.shape.size(); ++dim) {
    std::vector<std::int64_t> longer;
    for (const std::int64_t start : result) {
      for (std::int64_t i = 0; i < view.shape[dim]; ++i) longer.push_back(start + i * view.strides[dim]);
    }
    result = std::move(longer);
  }
  return result;
}

}  // namespace tessera::test
