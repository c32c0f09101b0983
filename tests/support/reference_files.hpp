#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/json.hpp"
#include "tessera/formats/safetensors.hpp"

namespace tessera::test {

using detail::Json;

inline std::vector<float> read_floats(const SafetensorsFile& file, const std::string& name) {
  std::vector<float> values(element_count(file.at(name).shape));
  file.read(name, std::as_writable_bytes(std::span(values)));
  return values;
}

/// A member that must be there.
inline const Json& at(const Json& object, std::string_view key) {
  const Json* member = object.find(key);
  if (member == nullptr) throw std::runtime_error("no '" + std::string(key) + "' in " + object.excerpt());
  return *member;
}

inline double number(const Json& value) { return std::stod(value.text); }

/// The objects of a text with one on each line.
inline std::vector<Json> json_lines(std::string_view text) {
  std::vector<Json> rows;
  for (std::size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    rows.push_back(Json::parse(text.substr(0, end), "a line"));
    text.remove_prefix(end + 1);
  }
  return rows;
}

}  // namespace tessera::test
