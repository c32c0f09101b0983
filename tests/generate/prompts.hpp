#pragma once

#include <vector>

#include "tessera/generate/generate.hpp"

namespace tessera::test {

using Ids = std::vector<std::int32_t>;

/// Prompts of these lengths, with ids that every tiny model has.
inline std::vector<Ids> prompts_of_lengths(const std::vector<int>& lengths) {
  std::vector<Ids> prompts;
  int state = 1;
  for (const int length : lengths) {
    Ids& ids = prompts.emplace_back(length);
    for (std::int32_t& id : ids) id = (state = state * 75 % 65537) % 32;
  }
  return prompts;
}

/// What `generate_batch` should give.
inline std::vector<Ids> each_alone(const LanguageModel& model, const std::vector<Ids>& prompts,
                                   GenerateOptions options) {
  std::vector<Ids> answers;
  for (const Ids& prompt : prompts) {
    answers.push_back(generate(model, prompt, options));
    ++options.seed;
  }
  return answers;
}

}  // namespace tessera::test
