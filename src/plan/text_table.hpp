#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace tessera::detail {

using TextRow = std::vector<std::string>;

/// Indented rows in columns. `alignment` has '>' for each column that is aligned right.
inline std::string text_table(const std::vector<TextRow>& rows, std::string_view alignment = "") {
  std::vector<std::size_t> widths;
  for (const TextRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const TextRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      text += "  " + (i < alignment.size() && alignment[i] == '>' ? padding + row[i] : row[i] + padding);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

}  // namespace tessera::detail
