#pragma once
// The command line.

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <tessera/quant/recipe.hpp>
#include <tessera/runtime/error.hpp>
#include <tessera/runtime/mesh.hpp>
#include <vector>

namespace custom_moe {

using namespace tessera;

inline const std::string usage =
    "usage: custom_moe train TEXT_FILE [--mesh data=2,expert=2] [--zero1] [--recipe fp8_full] [--steps N] [--out DIR]\n"
    "       custom_moe plan  TEXT_FILE [--mesh ...] [--zero1] [--recipe ...]\n"
    "       custom_moe eval  TEXT_FILE [--mesh ...] --model DIR/float32|DIR/fp8";

struct Arguments {
  explicit Arguments(const std::vector<std::string>& words) {
    if (words.size() < 2) throw InputError(usage);
    command = words[0];
    text = words[1];
    for (auto word = words.begin() + 2; word != words.end();) {
      const std::string& option = *word++;
      if (option == "--zero1") {
        zero1 = true;
      } else if (word != words.end() && take(option, *word)) {
        ++word;
      } else {
        throw InputError(("'" + option + "' is unknown, or lacks a fitting value\n").append(usage));
      }
    }
  }

  std::string command;
  std::filesystem::path text;
  Mesh mesh;
  bool zero1 = false;
  Recipe recipe;
  std::int64_t steps = 200;  ///< The total to reach, if `out` has a checkpoint to continue from.
  std::optional<std::filesystem::path> out, model;

 private:
  bool take(const std::string& option, const std::string& value) {
    if (option == "--mesh") {
      mesh = Mesh::parse(value);
    } else if (option == "--recipe") {
      recipe = Recipe::named(value);
    } else if (option == "--out") {
      out = value;
    } else if (option == "--model") {
      model = value;
    } else if (option == "--steps") {
      const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), steps);
      return error == std::errc() && *end == '\0' && steps > 0;
    } else {
      return false;
    }
    return true;
  }
};

}  // namespace custom_moe
