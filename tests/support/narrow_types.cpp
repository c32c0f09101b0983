#include "support/narrow_types.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/catch.hpp"

namespace tessera::test {

float value_of(std::uint32_t code, DType dtype) {
  if (dtype == DType::float32) return std::bit_cast<float>(code);
  if (dtype == DType::bfloat16) return std::bit_cast<float>(code << 16);
  if (dtype == DType::int8) return static_cast<float>(code) - (code < 128 ? 0.0F : 256.0F);
  const int exponent_bits = dtype == DType::e4m3 ? 4 : 5;
  const int mantissa_bits = static_cast<int>(8 * size_of(dtype)) - 1 - exponent_bits;
  const int mantissa = static_cast<int>(code) % (1 << mantissa_bits);
  const int exponent = static_cast<int>(code >> mantissa_bits) % (1 << exponent_bits);
  const float sign = code >> (mantissa_bits + exponent_bits) == 0 ? 1 : -1;
  if (dtype == DType::e4m3 ? exponent == 15 && mantissa == 7 : exponent == 31) {
    return mantissa == 0 ? sign * std::numeric_limits<float>::infinity() : std::numeric_limits<float>::quiet_NaN();
  }
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int significand = exponent == 0 ? 2 * mantissa : mantissa + (1 << mantissa_bits);
  return sign * std::ldexp(static_cast<float>(significand), exponent - bias - mantissa_bits);
}

std::uint32_t nearest_code(float value, DType dtype) {
  if (std::isnan(value)) return 0x7F;
  std::uint32_t low = 0;
  std::uint32_t high = dtype == DType::e4m3 ? 0x7E : 0x7B;
  while (high - low > 1) {
    const std::uint32_t middle = (low + high) / 2;
    (value_of(middle, dtype) <= std::abs(value) ? low : high) = middle;
  }
  const float tie = (value_of(low, dtype) + value_of(high, dtype)) / 2;
  const bool down = std::abs(value) < tie || (std::abs(value) == tie && low % 2 == 0);
  return (down ? low : high) | (std::signbit(value) ? 0x80 : 0);
}

void require_identical(const std::vector<float>& actual, const std::vector<float>& expected) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    if (std::bit_cast<std::uint32_t>(actual[i]) == std::bit_cast<std::uint32_t>(expected[i])) continue;
    FAIL("element " << i << " is " << actual[i] << ", not " << expected[i]);
  }
}

Array upload_codes(Device& device, const std::vector<std::uint32_t>& codes, DType dtype) {
  Array array = device.empty(dtype, {std::ssize(codes)});
  std::vector<std::byte> bytes(array.bytes());
  for (std::size_t i = 0; i < codes.size(); ++i) std::memcpy(&bytes[i * size_of(dtype)], &codes[i], size_of(dtype));
  device.write(bytes, array);
  return array;
}

std::vector<float> read_values(Device& device, const Array& array) {
  std::vector<std::byte> bytes(array.bytes());
  device.read(array, bytes);
  std::vector<float> values(array.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint32_t code = 0;
    std::memcpy(&code, &bytes[i * size_of(array.dtype())], size_of(array.dtype()));
    values[i] = value_of(code, array.dtype());
  }
  return values;
}

std::uint32_t Dice::code(DType dtype) {
  const std::uint32_t bits = engine_();
  if (dtype == DType::int8) return bits & 0xFF;
  if (size_of(dtype) == 1) return (bits & 0x80) | (bits >> 8) % (dtype == DType::e4m3 ? 0x7F : 0x7C);
  const std::uint32_t wide = (bits & 0x83FFFFFF) + (123 << 23);
  return dtype == DType::float32 ? wide : wide >> 16;
}

ScaleBlock Dice::block() {
  return one_of<ScaleBlock>({ScaleBlock::per_tensor(),
                             ScaleBlock::per_row(),
                             ScaleBlock::per_column(),
                             {1, 128},
                             {128, 1},
                             {128, 128},
                             {between(1, 100), between(1, 100)}});
}

std::string describe(const Storage& storage) {
  std::string text(to_string(storage.dtype));
  text += storage.column_major ? ", column-major" : ", row-major";
  if (storage.block) text += ", scale block " + to_string(Dims{storage.block->rows, storage.block->columns});
  return text + ", padding " + std::to_string(storage.padding);
}

HostMatrix::HostMatrix(Dice& dice, const Storage& storage, std::int64_t rows, std::int64_t columns, std::int64_t batch)
    : storage_(storage), shape_{batch, rows, columns} {
  const std::int64_t line = (storage.column_major ? rows : columns) + storage.padding;
  strides_ = storage.column_major ? Dims{line * columns, 1, line} : Dims{line * rows, line, 1};
  codes.resize(batch * strides_[0]);
  for (std::uint32_t& code : codes) code = dice.code(storage.dtype);
  if (!storage.block) return;
  const Dims grid = storage.block->grid(rows, columns);
  scale_strides_ = dice.one_of<Dims>({{grid[1], 1}, {1, grid[0]}, {2 * grid[1], 2}});
  scales.resize(2 * element_count(grid));
  for (float& scale : scales) scale = std::abs(value_of(dice.code(DType::float32), DType::float32));
}

std::size_t HostMatrix::position(std::int64_t row, std::int64_t column, std::int64_t index) const {
  return index * strides_[0] + row * strides_[1] + column * strides_[2];
}

float HostMatrix::value(std::int64_t row, std::int64_t column, std::int64_t index) const {
  return value_of(codes[position(row, column, index)], storage_.dtype);
}

float HostMatrix::scale(std::int64_t row, std::int64_t column) const {
  if (!storage_.block) return 1;
  return scales[row / storage_.block->rows * scale_strides_[0] + column / storage_.block->columns * scale_strides_[1]];
}

kernels::Matrix HostMatrix::upload(Device& device) {
  const auto strided = [](const Array& array, const Dims& shape, const Dims& strides) {
    detail::View view = array.view();
    view.shape = shape;
    view.strides = strides;
    return view;
  };
  values_ = upload_codes(device, codes, storage_.dtype);
  kernels::Matrix matrix{strided(values_, shape_, strides_)};
  if (shape_[0] == 1) matrix.values = matrix.values.at(0);
  if (storage_.block) {
    scales_ = device.upload<float>(scales, {std::ssize(scales)});
    matrix.scales = strided(scales_, storage_.block->grid(shape_[1], shape_[2]), scale_strides_);
    matrix.block = *storage_.block;
  }
  return matrix;
}

}  // namespace tessera::test
