#pragma once
// Answers a question about layouts by asking the rule, and then running the operation on a rank without values.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tessera/layout/layout.hpp"
#include "tessera/runtime/communicator.hpp"

namespace tessera::cli {

struct Question {
  std::string operation;
  std::vector<Layout> operands;
  std::optional<Layout> to;
  std::map<std::string, Names> lists;  ///< Whichever of out, over, whole, parts and dim were given.
  std::map<std::string, std::int64_t> sizes;
};

struct Answer {
  Layout out;
  std::vector<Layout> gradients;
  std::vector<Traffic> forward, backward;
};

/// Throws `InputError` if the operation would pass over one of the arguments.
void require_only_used_arguments(const Question& question);

/// Throws `LayoutError` if explicit mode refuses the operation, and `InputError` if the question is incomplete.
Answer answer(const Question& question, const Mesh& mesh);

}  // namespace tessera::cli
