#pragma once
// Tokenized prompts, as `ModelSource::read_prompts` gives them.

#include <cstdint>
#include <memory>
#include <vector>

namespace tessera {

/// One prompt's token ids.
struct EncodedPrompt {
  std::vector<std::int32_t> ids;  ///< With those that a chat template adds.
  bool is_text = false;           ///< It was given as text or as messages, so its answer can be decoded.
};

/// A list of prompts. A long one lies in a temporary file, and needs little memory.
class PromptList {
 public:
  /// An empty list.
  PromptList();
  ///@{
  /// The prompts move with it. It cannot be copied.
  PromptList(PromptList&&) noexcept;
  PromptList& operator=(PromptList&&) noexcept;
  ///@}
  ~PromptList();

  /// Appends a prompt.
  void add(const EncodedPrompt& prompt);
  /// The number of prompts.
  std::int64_t size() const;
  /// The prompt at `index`. All ranks may call it at once. Throws `InputError` if there is none.
  EncodedPrompt at(std::int64_t index) const;
  /// The number of ids in the longest prompt.
  std::int64_t longest() const;
  /// Whether any prompt `is_text`.
  bool has_text() const;

 private:
  struct Storage;
  std::unique_ptr<Storage> storage_;
};

}  // namespace tessera
