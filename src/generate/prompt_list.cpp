#include "tessera/generate/prompt_list.hpp"

#include <algorithm>
#include <array>

#include "data/scratch_ids.hpp"
#include "runtime/refuse.hpp"

namespace tessera {

struct PromptList::Storage {
  /// The two halves of the place of a prompt's first id, the number of its ids, and whether it is text.
  using Record = std::array<std::uint32_t, 4>;
  static constexpr std::int64_t record_size = std::tuple_size_v<Record>;

  detail::ScratchArray ids, records;
  std::int64_t longest = 0;
  bool has_text = false;
};

PromptList::PromptList() : storage_(std::make_unique<Storage>()) {}
PromptList::PromptList(PromptList&&) noexcept = default;
PromptList& PromptList::operator=(PromptList&&) noexcept = default;
PromptList::~PromptList() = default;

void PromptList::add(const EncodedPrompt& prompt) {
  const std::int64_t first = storage_->ids.size();
  storage_->ids.append(std::vector<std::uint32_t>(prompt.ids.begin(), prompt.ids.end()));
  storage_->records.append(Storage::Record{static_cast<std::uint32_t>(first >> 32), static_cast<std::uint32_t>(first),
                                           static_cast<std::uint32_t>(prompt.ids.size()), prompt.is_text ? 1U : 0U});
  storage_->longest = std::max(storage_->longest, std::ssize(prompt.ids));
  storage_->has_text |= prompt.is_text;
}

std::int64_t PromptList::size() const { return storage_->records.size() / Storage::record_size; }
std::int64_t PromptList::longest() const { return storage_->longest; }
bool PromptList::has_text() const { return storage_->has_text; }

EncodedPrompt PromptList::at(std::int64_t index) const {
  if (index < 0 || index >= size()) detail::refuse("PromptList", "there is no prompt {} among {}", index, size());
  Storage::Record record{};
  storage_->records.read(index * Storage::record_size, record);
  std::vector<std::uint32_t> ids(record[2]);
  storage_->ids.read(std::int64_t{record[0]} << 32 | record[1], ids);
  return {{ids.begin(), ids.end()}, record[3] != 0};
}

}  // namespace tessera
