#include "data/shared_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "data/byte_stream.hpp"
#include "data/id_file.hpp"
#include "runtime/hash.hpp"
#include "runtime/parse_number.hpp"
#include "text/tokenizer/chat_encoder.hpp"
#include "text/tokenizer/parts.hpp"

namespace tessera::detail {
namespace {

/// `Tokenizer::fingerprint` is of the vocabulary alone, which a base model shares with its instruct model.
std::uint64_t rules_fingerprint(const Tokenizer& tokenizer) {
  const TokenizerParts& parts = tokenizer.parts();
  std::uint64_t hash = tokenizer.fingerprint();
  if (parts.is_bytes) return hash;
  // What the settings beside its file decide.
  for (const auto& [role, text] : parts.named) hash = hash_text(hash, fmt::format("{}={}\n", role, text));
  for (const auto& token : parts.tokens) hash = hash_step(hash, token.special ? 1 : 0);
  for (const SplitStage& stage : parts.stages) hash = hash_step(hash, static_cast<std::uint64_t>(stage.prefix));
  hash = hash_text(hash, fmt::format("{} {} {}", fmt::join(parts.prefix, ","), fmt::join(parts.suffix, ","),
                                     parts.normalizers.size()));
  try {
    return hash_text(hash, read_file(parts.origin));
  } catch (const InputError&) {
    return hash_text(hash, parts.origin);  // It may have been removed since it was read.
  }
}

/// A tokenizer that cannot be read matters only to text, which then fails. Pairs of ids need none.
std::uint64_t tokenizer_fingerprint(const TextOptions& options) {
  try {
    return rules_fingerprint(options.tokenizer());
  } catch (const InputError&) {
    return 1;
  }
}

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
      hash_step(tokenizer_fingerprint(text), template_fingerprint(text)),
      fmt::format("{} {} {} {} {} {}\n{}\n{}\n{}\n{}\n{}\n{}\n{}\n{}", checks_of(options), text.chat.special_tokens,
                  text.chat.thinking ? int{*text.chat.thinking} : -1, text.format ? static_cast<int>(*text.format) : -1,
                  text.max_left_out, columns.text, columns.messages, columns.prompt, columns.input, columns.completion,
                  columns.system, columns.tools, columns.chosen, columns.rejected));
  for (const std::filesystem::path& path : texts)
    key = hash_step(hash_text(key, std::filesystem::absolute(path).string()), IdFile(InputFile(path)).stamp());
  return key;
}

bool is_worth_sharing(const std::vector<std::filesystem::path>& texts) {
  if (std::ranges::any_of(texts, is_stream)) return false;
  std::int64_t bytes = 0;
  for (const std::filesystem::path& path : texts) bytes += InputFile(path).size();
  return bytes >= 1 << 20;
}

}  // namespace

std::pair<Findings, FindingsStore> find_once_in(const std::vector<std::filesystem::path>& texts,
                                                const DataOptions& options, std::string_view purpose,
                                                const std::function<Findings()>& find) {
  const FindingsStore store = FindingsStore::for_job(texts.front(), options);
  if (!store.is_shared() || !is_worth_sharing(texts)) return {find(), FindingsStore()};
  return {store.once(hash_text(key_of(texts, options), purpose), find), store};
}

TokenizedText tokenize_once(const std::vector<std::filesystem::path>& texts, const DataOptions& options,
                            const std::string& origin, const std::function<CorpusCounts(ScratchIds&)>& tokenize) {
  const auto find = [&] {
    ScratchIds ids;
    const CorpusCounts counts = tokenize(ids);
    return Findings{ids.values(),
                    {survey_ids(ids, options, origin).text(0), std::to_string(counts.without_reply.count),
                     counts.without_reply.instance, counts.longest_example}};
  };
  auto [found, store] = find_once_in(texts, options, "ids", find);
  TokenizedText text{
      {std::make_shared<ScratchIds>(std::move(found.values)), IdSurvey::parse(found.notes.at(0), 0).value(), store},
      {}};
  text.counts.without_reply = {parse_number<std::int64_t>(found.notes.at(1)).value(), found.notes.at(2)};
  text.counts.longest_example = found.notes.at(3);
  return text;
}

}  // namespace tessera::detail
