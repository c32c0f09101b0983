#pragma once
// Runs kernels on random inputs through the `Device` interface, and compares them with double-precision twins.

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "support/narrow_types.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera::test {

inline constexpr DType f32 = DType::float32, i32 = DType::int32;

using detail::View;
using Values = std::vector<double>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// An array on the device, and exactly the values that it started with.
struct Input : Array {
  Values values;

  double operator[](std::int64_t index) const { return values[index]; }
};

/// What a twin computed. Rounding errors are measured against `magnitudes`: for a sum, that of its terms' magnitudes.
struct Expected {
  Values values, magnitudes;

  Expected() = default;
  explicit Expected(std::int64_t count) : values(count), magnitudes(count) {}
  /// Values that involve no cancellation.
  explicit Expected(const Values& exact);

  void add(std::int64_t index, double term);
  void add(std::int64_t index, double term, double magnitude);
};

/// One seeded run on one device.
class Trial : public Dice {
 public:
  Trial(Device& on, int number) : Dice(number), device(on), index(number) {}

  Device& device;
  const int index;

  DType real_type() { return one_of({DType::float32, DType::bfloat16}); }
  /// From `least` to `most`.
  Values uniform(std::int64_t count, double least, double most);
  /// `values` after rounding to `dtype`.
  Input input(const Values& values, const Dims& shape, DType dtype);
  Input random(const Dims& shape, DType dtype, double spread = 2);
  /// Full of a value that no test expects.
  Array output(const Dims& shape, DType dtype);
  Values read(const Array& array);

  /// Allows so many float32 roundings of each magnitude, and one rounding to the array's type.
  void expect(const Array& actual, const Expected& expected, double roundings);

  /// Everything that has been read.
  const std::vector<float>& history() const { return history_; }

 private:
  std::vector<float> history_;
};

/// Runs `count` trials on every form of the device, and requires that the number of threads changes no bit.
void run_trials(int count, const std::function<void(Trial&)>& body,
                void (*for_each_form)(const std::function<void()>&) = for_each_target);

/// The gradient of `sum(function(x) * grad)` by central differences. Errors count against its largest value, or 1.
Expected numerical_gradient(const std::function<Values(const Values&)>& function, Values x, const Values& grad);

/// Where each element of `view` lies in its array, in row-major order.
std::vector<std::int64_t> positions(const View& view);

}  // namespace tessera::test
