#include <bit>
#include <cmath>
#include <numeric>

#include "cpu/convert.hpp"
#include "support/catch.hpp"
#include "support/narrow_types.hpp"
#include "tessera/formats/safetensors.hpp"

namespace tessera::test {
namespace {

using detail::cpu::narrow;
using detail::cpu::widen;

/// One of the tables that ml_dtypes made for an fp8 type.
template <class T>
std::vector<T> golden(DType dtype, const std::string& table) {
  const SafetensorsFile file("data/quant.safetensors");
  const std::string name = (dtype == DType::e4m3 ? "e4m3fn." : "e5m2.") + table;
  std::vector<T> values(element_count(file.at(name).shape));
  file.read(name, std::as_writable_bytes(std::span(values)));
  return values;
}

template <class Code>
std::vector<Code> every_code() {
  std::vector<Code> codes(std::size_t{1} << (8 * sizeof(Code)));
  std::iota(codes.begin(), codes.end(), 0);
  return codes;
}

template <class Code>
std::vector<float> values_of(const std::vector<Code>& codes, DType dtype) {
  std::vector<float> values(codes.size());
  for (std::size_t i = 0; i < codes.size(); ++i) values[i] = value_of(codes[i], dtype);
  return values;
}

template <class To, class From>
std::vector<To> cast(const std::vector<From>& elements, DType from, DType to) {
  const auto device = make_device(1);
  const Array array = device->empty(from, {std::ssize(elements)});
  device->write(std::as_bytes(std::span(elements)), array);
  std::vector<To> result(elements.size());
  device->read(device->convert(array, to), std::as_writable_bytes(std::span(result)));
  return result;
}

template <class Code>
std::vector<float> widened(const std::vector<Code>& codes, DType dtype) {
  return cast<float>(codes, dtype, DType::float32);
}

template <class Code>
std::vector<Code> narrowed(const std::vector<float>& values, DType dtype) {
  return cast<Code>(values, DType::float32, dtype);
}

TEST_CASE("fp8 casts match ml_dtypes") {
  const DType dtype = GENERATE(DType::e4m3, DType::e5m2);
  const std::vector<float> input = golden<float>(dtype, "input");
  require_identical(values_of(every_code<std::uint8_t>(), dtype), golden<float>(dtype, "decode"));
  for_each_target([&] {
    require_identical(widened(every_code<std::uint8_t>(), dtype), golden<float>(dtype, "decode"));
    require_identical(values_of(narrowed<std::uint8_t>(input, dtype), dtype),
                      values_of(golden<std::uint8_t>(dtype, "plain"), dtype));

    const auto device = make_device(1);
    const Array x = device->upload<float>(input, {1, std::ssize(input)});
    const Array codes = device->empty(dtype, x.shape());
    device->run(kernels::Quantize{{x.view()}, {codes.view()}});
    require_identical(read_values(*device, codes), values_of(golden<std::uint8_t>(dtype, "saturating"), dtype));
  });
}

TEST_CASE("16-bit casts keep every value and round to nearest even") {
  const DType dtype = GENERATE(DType::bfloat16, DType::float16);
  const std::vector<float> values = values_of(every_code<std::uint16_t>(), dtype);
  std::vector<float> input = values;
  std::vector<float> expected = values;
  for (std::size_t code = 0; code < values.size(); ++code) {
    if (!std::isfinite(values[code])) continue;
    const float inner = values[code];
    const float outer = values[code + 1];
    const float tie = inner + (std::isinf(outer) ? inner - values[code - 1] : outer - inner) / 2;
    input.insert(input.end(), {std::nextafter(tie, inner), tie, std::nextafter(tie, outer)});
    expected.insert(expected.end(), {inner, code % 2 == 0 ? inner : outer, outer});
  }
  const auto nan_in_low_bits = std::bit_cast<float>(0x7F800001U);
  input.push_back(nan_in_low_bits);
  expected.push_back(nan_in_low_bits);
  for_each_target([&] {
    require_identical(widened(every_code<std::uint16_t>(), dtype), values);
    require_identical(values_of(narrowed<std::uint16_t>(input, dtype), dtype), expected);
  });
}

TEST_CASE("a cast of any length writes its own elements only", "[hosts]") {
  const DType dtype = GENERATE(DType::float32, DType::bfloat16, DType::float16, DType::e4m3, DType::e5m2, DType::int32);
  constexpr std::int64_t room = 80;
  std::vector<float> input(room);
  for (std::int64_t i = 0; i < room; ++i) input[i] = static_cast<float>(i % 7 + 1);
  for_each_target([&] {
    for (std::int64_t count = 0; count < room; ++count) {
      std::vector<std::uint32_t> codes(room);
      narrow(input.data(), codes.data(), dtype, count);
      std::vector<float> expected(input.begin(), input.begin() + count);
      expected.push_back(0);
      expected.resize(room, -1);
      std::vector<float> values(room, -1);
      widen(codes.data(), dtype, values.data(), count + 1);
      require_identical(values, expected);
    }
  });
}

TEST_CASE("a float becomes an int32 by truncation, within the type's range") {
  CHECK(narrowed<std::int32_t>({1.9F, -1.9F, 3e9F, -3e9F, NAN}, DType::int32) ==
        std::vector<std::int32_t>{1, -1, INT32_MAX, INT32_MIN, 0});
}

}  // namespace
}  // namespace tessera::test
