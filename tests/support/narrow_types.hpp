#pragma once
// Slow, obvious forms of the narrow types and of scaled matrices.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "support/devices.hpp"

namespace tessera::test {

namespace kernels = detail::kernels;

/// The value of a bit pattern of int8 or of any floating-point type.
float value_of(std::uint32_t code, DType dtype);

/// The finite fp8 code that is nearest to `value`, or the even one of two. A NaN gives a NaN.
std::uint32_t nearest_code(float value, DType dtype);

/// Fails the test at the first element whose bits differ. Any NaN matches any NaN.
void require_identical(const std::vector<float>& actual, const std::vector<float>& expected);

/// An array that holds these bit patterns.
Array upload_codes(Device& device, const std::vector<std::uint32_t>& codes, DType dtype);

/// The values in an array, decoded by `value_of`.
std::vector<float> read_values(Device& device, const Array& array);

/// Seeded choices.
class Dice {
 public:
  explicit Dice(std::uint32_t seed) : engine_(seed) {}

  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(most - least + 1));
  }
  bool flip() { return between(0, 1) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  /// Any finite code of one byte, or the bits of a wider value between 1/16 and 16 in magnitude.
  std::uint32_t code(DType dtype);
  /// A granularity that recipes use, or an odd one.
  ScaleBlock block();

 private:
  std::mt19937 engine_;
};

/// How a matrix is stored.
struct Storage {
  DType dtype = DType::float32;
  bool column_major = false;
  std::optional<ScaleBlock> block;
  std::int64_t padding = 0;  ///< Elements after each row or column.
};

std::string describe(const Storage& storage);

/// A batch of random matrices on the host, which share their scales.
class HostMatrix {
 public:
  HostMatrix(Dice& dice, const Storage& storage, std::int64_t rows, std::int64_t columns, std::int64_t batch = 1);

  /// Where an element is among `codes`.
  std::size_t position(std::int64_t row, std::int64_t column, std::int64_t index = 0) const;
  float value(std::int64_t row, std::int64_t column, std::int64_t index = 0) const;
  float scale(std::int64_t row, std::int64_t column) const;

  /// Copies the matrix to a device. The result has a batch dimension unless the batch is 1, and lasts as long as this.
  kernels::Matrix upload(Device& device);
  /// What the device's copy holds now, padding included.
  std::vector<float> read_back(Device& device) const { return read_values(device, values_); }

  std::vector<std::uint32_t> codes;
  std::vector<float> scales;

 private:
  Storage storage_;
  Dims shape_, strides_, scale_strides_;
  Array values_, scales_;
};

}  // namespace tessera::test
