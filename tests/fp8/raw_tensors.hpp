#pragma once
// A model folder's tensors as bytes, and the slow, obvious reading of them.

#include <bit>
#include <cmath>
#include <cstring>
#include <map>

#include "tessera/formats/weight_folder.hpp"

namespace tessera::test {

struct RawTensor {
  std::string type;
  Dims shape;
  std::vector<std::byte> bytes{};

  std::size_t element_bytes() const { return type == "F32" ? 4 : type == "BF16" || type == "F16" ? 2 : 1; }

  void append(std::uint32_t bits) {
    for (std::size_t i = 0; i < element_bytes(); ++i) bytes.push_back(static_cast<std::byte>(bits >> 8 * i));
  }

  /// Of a finite element; for F16, a positive one.
  float value(std::int64_t index) const {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes.at(index * element_bytes()), element_bytes());
    if (type == "F32" || type == "BF16") return std::bit_cast<float>(type == "F32" ? bits : bits << 16);
    const int code = static_cast<int>(bits);
    if (type == "F16" && code < 1024) return std::ldexp(static_cast<float>(code), -24);
    if (type == "F16") return std::ldexp(static_cast<float>(1024 + code % 1024), code / 1024 - 25);
    if (type != "F8_E4M3") return std::ldexp(1.0F, code - 127);
    const int exponent = code / 8 % 16, mantissa = code % 8 + (exponent > 0 ? 8 : 0);
    return (code < 128 ? 1.0F : -1.0F) * std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - 10);
  }

  friend bool operator==(const RawTensor&, const RawTensor&) = default;
};
using RawTensors = std::map<std::string, RawTensor>;

inline RawTensors read_raw(const std::filesystem::path& path) {
  const WeightFolder folder(path);
  RawTensors tensors;
  for (const std::string& name : folder.names()) {
    const TensorInfo& info = folder.file_of(name).at(name);
    RawTensor& tensor = tensors[name] = {info.stored_type, info.shape, std::vector<std::byte>(info.bytes)};
    folder.file_of(name).read(name, tensor.bytes);
    if (info.offset % std::int64_t(tensor.element_bytes()) != 0) throw std::runtime_error(name + " is not aligned");
  }
  return tensors;
}

inline void write_raw(const std::filesystem::path& folder, const RawTensors& tensors) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& [name, tensor] : tensors) entries.push_back({name, {}, tensor.shape, tensor.type});
  WeightFolderWriter writer(folder, entries, 1 << 30);
  for (const auto& [name, tensor] : tensors) writer.append(tensor.bytes);
  writer.commit();
}

/// Every tensor as F32 and without scales. A block's sides may be larger than any matrix.
inline RawTensors dequantized(const RawTensors& tensors, std::int64_t block_rows, std::int64_t block_columns) {
  RawTensors result;
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with("_scale") || name.ends_with("_scale_inv")) continue;
    RawTensor& plain = result[name] = {"F32", tensor.shape};
    for (std::int64_t i = 0; i < element_count(tensor.shape); ++i) {
      float scale = 1;
      if (tensor.type == "F8_E4M3") {
        const std::int64_t height = tensor.shape[tensor.shape.size() - 2], width = tensor.shape.back();
        const std::int64_t down = (height - 1) / block_rows + 1, across = (width - 1) / block_columns + 1;
        const std::int64_t matrix = i / width / height, row = i / width % height, column = i % width;
        scale = tensors.lower_bound(name + "_scale")
                    ->second.value((matrix * down + row / block_rows) * across + column / block_columns);
      }
      plain.append(std::bit_cast<std::uint32_t>(tensor.value(i) * scale));
    }
  }
  return result;
}

/// The names that only one of them has, or whose tensors differ.
inline std::vector<std::string> differing(const RawTensors& a, const RawTensors& b) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : a) {
    if (!b.contains(name) || b.at(name) != tensor) names.push_back(name);
  }
  for (const auto& [name, tensor] : b) {
    if (!a.contains(name)) names.push_back(name);
  }
  return names;
}

/// The tensors with a weight that is further from its exact one than e4m3 allows, in blocks whose scales are at most
/// `largest / 448`: half the last of three bits of mantissa, or half a subnormal code. Stochastic rounding may take
/// either of the two codes around a weight, so it can be twice as far.
inline std::vector<std::string> beyond_rounding(const RawTensors& rounded, const RawTensors& exact, float largest,
                                                bool is_stochastic = false) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : rounded) {
    for (std::int64_t i = 0; i < element_count(tensor.shape); ++i) {
      const float weight = exact.at(name).value(i);
      const float half_gap = std::abs(weight) / 16 + 0x1p-10F * largest / 448;
      if (std::abs(tensor.value(i) - weight) <= (is_stochastic ? 2 * half_gap : half_gap)) continue;
      names.push_back(name);
      break;
    }
  }
  return names;
}

inline const std::vector<std::string> no_names;

}  // namespace tessera::test
