#pragma once
// Reads the manual's pages.

#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "support/program.hpp"

namespace tessera::test {

inline Words split(const std::string& text, const std::string& separator) {
  Words parts;
  for (std::size_t first = 0, end = 0; end != std::string::npos; first = end + separator.size()) {
    end = text.find(separator, first);
    parts.push_back(text.substr(first, end - first));
  }
  return parts;
}

inline std::string joined(const Words& parts, const std::string& separator) {
  std::string text;
  for (const std::string& part : parts) text += (&part == parts.data() ? "" : separator) + part;
  return text;
}

inline std::string replaced(const std::string& text, const std::string& from, const std::string& to) {
  return joined(split(text, from), to);
}

/// The lines between two fences.
struct Block {
  Words tags;  ///< The words after the opening fence.
  Words lines;
};

/// A Markdown file's lines.
struct Page {
  Words prose;
  std::vector<Block> blocks;
  std::map<std::string, Words> fenced;  ///< By the words after the opening fence.

  explicit Page(const std::filesystem::path& file) {
    bool inside = false;
    for (const std::string& line : split(read_bytes(file), "\n")) {
      if (line.starts_with("```")) {
        inside = !inside;
        if (inside) blocks.push_back({.tags = split(line.substr(3), " ")});
      } else {
        (inside ? blocks.back().lines : prose).push_back(line);
      }
    }
    for (const Block& block : blocks) {
      Words& lines = fenced[joined(block.tags, " ")];
      lines.insert(lines.end(), block.lines.begin(), block.lines.end());
    }
  }

  /// As GitHub makes them from the headings.
  std::set<std::string> anchors() const {
    std::set<std::string> found;
    for (const std::string& line : prose) {
      if (!line.starts_with('#')) continue;
      std::string anchor;
      for (const unsigned char c : line.substr(line.find(' ') + 1)) {
        if (std::isalnum(c) != 0 || c == '-' || c == '_') anchor += static_cast<char>(std::tolower(c));
        if (c == ' ') anchor += '-';
      }
      std::string unique = anchor;
      for (int repeat = 1; !found.insert(unique).second; ++repeat) unique = anchor + "-" + std::to_string(repeat);
    }
    return found;
  }

  /// The targets of its links and images.
  Words links() const {
    Words found;
    for (const std::string& line : prose) {
      const Words spans = split(line, "`");
      for (std::size_t outside_code = 0; outside_code < spans.size(); outside_code += 2) {
        const Words parts = split(spans[outside_code], "](");
        for (std::size_t i = 1; i < parts.size(); ++i) found.push_back(parts[i].substr(0, parts[i].find(')')));
      }
    }
    return found;
  }
};

/// The README and all pages under docs/, in a checkout or in an installed manual.
inline std::vector<std::filesystem::path> pages_in(const std::filesystem::path& root) {
  std::vector<std::filesystem::path> pages{root / "README.md"};
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root / "docs")) {
    if (entry.path().extension() == ".md") pages.push_back(entry.path());
  }
  return pages;
}

/// Equal, except that numbers with a decimal point may differ by a share, as losses do between processors.
inline bool alike(const std::string& shown, const std::string& printed, double share = 0.01) {
  const auto is_decimal = [](const std::string& word) {
    return word.find_first_not_of("0123456789.") == std::string::npos && word.find('.') < word.size() - 1 &&
           !word.empty() && word[0] != '.';
  };
  return std::ranges::equal(split(shown, " "), split(printed, " "), [&](const std::string& a, const std::string& b) {
    if (!is_decimal(a) || !is_decimal(b)) return a == b;
    return std::abs(std::stod(a) - std::stod(b)) <= 0.03 + share * std::stod(a);
  });
}

}  // namespace tessera::test
