#include "data/shared_text.hpp"

#include "data/survey.hpp"

#include <fmt/format.h>

#include "data/byte_stream.hpp"
#include "data/id_file.hpp"
#include "data/token_file.hpp"
#include "runtime/hash.hpp"
#include "runtime/parse_number.hpp"
#include "tessera/formats/safetensors.hpp"
#include "text/tokenizer/chat_encoder.hpp"

namespace tessera::detail {
namespace {

constexpr std::string_view shared_text_prefix = ".tokenized-";

/// A template that cannot be read matters only to chats, which then fail.
std::uint64_t template_fingerprint(const TextOptions& options) {
  try {
    const std::optional<ChatFormat> format = options.chat_format();
    return format ? format->encoder().fingerprint() : 0;
  } catch (const InputError&) {
    return 1;
  }
}

/// A hash of all that decides the ids, or their refusal.
std::uint64_t key_of(const std::vector<std::filesystem::path>& texts, const DataOptions& options) {
  const TextOptions& text = options.text;
  const Columns& columns = text.columns;
  std::uint64_t key = hash_text(
      hash_step(text.tokenizer().fingerprint(), template_fingerprint(text)),
      fmt::format("{} {} {} {} {} {}\n{}\n{}\n{}\n{}\n{}\n{}", options.vocabulary, text.chat.special_tokens,
                  text.chat.thinking ? int{*text.chat.thinking} : -1, text.format ? static_cast<int>(*text.format) : -1,
                  text.max_left_out, columns.text, columns.messages, columns.prompt, columns.input, columns.completion,
                  columns.system, columns.tools));
  for (const std::filesystem::path& path : texts)
    key = hash_step(hash_text(key, path.string()), IdFile(InputFile(path)).stamp());
  return key;
}

}  // namespace

bool is_worth_sharing(const std::vector<std::filesystem::path>& texts, const DataOptions& options) {
  if (options.shared_folder.empty() || std::ranges::any_of(texts, is_stream)) return false;
  std::int64_t bytes = 0;
  for (const std::filesystem::path& path : texts) bytes += InputFile(path).size();
  return bytes >= 1 << 20;
}

SharedText open_shared_text(const std::vector<std::filesystem::path>& texts, const DataOptions& options,
                            const std::function<CorpusCounts(ScratchIds&)>& tokenize) {
  const std::filesystem::path file =
      options.shared_folder / fmt::format("{}{:016x}", shared_text_prefix, key_of(texts, options));
  const std::filesystem::path lock = file.string() + ".lock";
  make_folder(options.shared_folder);
  bool is_maker = false;
  {
    Descriptor holder;
    await_lock(lock, holder);
    // A listing is fresh on a network file system, where a name that was once absent may still seem so.
    is_maker = !list_folder(options.shared_folder).contains(file.filename());
    if (is_maker) {
      ScratchIds ids;
      const CorpusCounts counts = tokenize(ids);
      write_token_file(file, ids, options.text,
                       {{"without_reply", std::to_string(counts.without_reply.count)},
                        {"instance", counts.without_reply.instance},
                        {"longest_example", counts.longest_example}});
    }
  }
  const std::map<std::string, std::string> noted = SafetensorsFile(file).metadata();
  const auto end = [=](const IdSource* ids) {
    delete ids;
    std::error_code ignored;
    if (!is_maker || !std::filesystem::remove(file, ignored)) return;
    std::filesystem::remove(lock, ignored);
    std::filesystem::remove(survey_beside(file), ignored);
  };
  SharedText shared{{open_token_file(InputFile(file), options.text).release(), end}, file, {}};
  shared.counts.without_reply = {parse_number<std::int64_t>(noted.at("without_reply")).value_or(0),
                                 noted.at("instance")};
  shared.counts.longest_example = noted.at("longest_example");
  return shared;
}

void remove_shared_texts(const std::filesystem::path& folder) {
  for (const std::string& name : list_folder(folder)) {
    if (name.find(shared_text_prefix) <= 1) remove_entry(folder / name);
  }
  AtomicFile::remove_leftovers(folder, shared_text_prefix);
}

}  // namespace tessera::detail
