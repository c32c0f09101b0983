#pragma once
// What the rows of a file of prompts ask.

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/chat_input.hpp"

namespace tessera::detail {

/// It has `ids` or a `chat`.
struct PromptRow {
  std::vector<std::int32_t> ids{};
  std::optional<Chat> chat{};
  std::optional<std::string> text{};  ///< Set too if the chat is only one string, which needs no template.
};

/// Hands over the rows one at a time, each with its place in the file. Throws for a row that is no prompt.
void read_prompt_rows(const std::filesystem::path& file,
                      const std::function<void(PromptRow row, const std::string& where)>& take);

}  // namespace tessera::detail
