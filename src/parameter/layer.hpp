#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/parse_number.hpp"

namespace tessera::detail {

class ParameterState;

/// How many uses of a parameter each backward pass has yet to go through. It only decides when sums start.
class OpenUses {
 public:
  /// `pass` numbers the rank's backward passes. A pipeline has several open at once.
  void open(std::uint64_t pass) {
    constexpr std::size_t most_passes = 256;  // Those that never run would pile up.
    ++counts_[pass];
    if (counts_.size() > most_passes) counts_.erase(counts_.begin());
  }
  /// Returns whether that was the last.
  bool close(std::uint64_t pass) { return --counts_[pass] <= 0 && counts_.erase(pass) > 0; }

 private:
  std::map<std::uint64_t, std::int64_t> counts_;
};

/// A path that is cut at its first number, such as `model.layers.`, 3 and `.mlp.weight`.
struct LayerPath {
  std::string_view list;
  std::int64_t number;
  std::string_view rest;
};

inline std::optional<LayerPath> layer_path(std::string_view path) {
  for (std::size_t first = 0, end = 0; first < path.size(); first = end + 1) {
    end = std::min(path.find('.', first), path.size());
    if (const auto number = parse_number<std::uint32_t>(std::string(path.substr(first, end - first))))
      return LayerPath{path.substr(0, first), *number, path.substr(end)};
  }
  return std::nullopt;
}

/// The parameters whose paths agree up to their first number, such as `model.layers.3`. They travel together.
struct Layer {
  std::map<std::string, std::weak_ptr<ParameterState>> parameters;  ///< By the rest of the path.
  std::weak_ptr<Layer> previous, next;
  OpenUses uses;
};

}  // namespace tessera::detail
