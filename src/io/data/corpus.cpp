#include "io/data/corpus.hpp"

#include <algorithm>
#include <utility>

#include "io/data/json_rows.hpp"
#include "io/data/text_reader.hpp"
#include "io/signature.hpp"
#include "io/tokenizer/preformatted.hpp"
#include "runtime/letter_case.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

/// Merging takes some forty times a word's size.
constexpr std::size_t max_word_bytes = 16 << 20;

class CorpusTokenizer {
 public:
  CorpusTokenizer(const TextOptions& options, const TakeTokens& take)
      : options_(options), take_(take), tokenizer_(options.tokenizer()) {}

  TokenCounts run(const std::vector<std::filesystem::path>& files) {
    for (const std::filesystem::path& path : files) total_bytes_ += InputFile(path).size();
    for (const std::filesystem::path& path : files) {
      const InputFile file(path);
      const DataFormat format = format_of(file);
      if (format == DataFormat::npy || format == DataFormat::tokens) refuse(path, "has ids already, and no text");
      TextReader reader(file);
      if (format == DataFormat::text) {
        add_text_file(reader, path, files.size() > 1);
      } else {
        add_rows(reader, path);
      }
      done_bytes_ += file.size();
    }
    return counts_;
  }

 private:
  bool read_more(TextReader& reader, std::string& text) const {
    if (options_.on_progress) options_.on_progress(done_bytes_ + reader.offset(), total_bytes_);
    return reader.append_to(text);
  }

  void encode(std::string_view text, Ids& ids) const {
    tokenizer_.parts().encode(text, options_.chat.special_tokens, ids);
  }

  void finish_document(Ids& ids, bool needs_end) const {
    const TokenizerParts& parts = tokenizer_.parts();
    if (std::ranges::equal(std::span(ids).last(std::min(ids.size(), parts.suffix.size())), parts.suffix))
      ids.resize(ids.size() - parts.suffix.size());  // The text has spelled it out.
    ids.insert(ids.end(), parts.suffix.begin(), parts.suffix.end());
    if (needs_end && parts.end_id && (ids.empty() || ids.back() != parts.end_id)) ids.push_back(*parts.end_id);
  }

  /// `scored` is empty if all are.
  void emit(const Ids& ids, const std::vector<bool>& scored) {
    if (ids.empty()) return;
    std::vector<std::uint8_t> marks(ids.size());
    for (std::size_t i = 0; i < scored.size(); ++i) marks[i] = scored[i] ? 0 : not_scored;
    counts_.tokens += std::ssize(ids);
    counts_.scored += std::ranges::count(marks, 0);
    if (std::exchange(starts_document_, false)) {
      marks[0] |= starts_document;
      ++counts_.documents;
    }
    take_(ids, marks);
  }

  /// The last place from `from` on where the text can be cut without changing its ids, or 0. A word's end nearly always
  /// is one. Added tokens and odd patterns can span it, so it is tried.
  std::size_t last_safe_cut(std::string_view text, std::size_t from) const {
    if (tokenizer_.is_bytes()) return text.size();
    constexpr std::size_t reach = 1100;  // More than an added token has.
    int tries = 0;
    for (std::size_t cut = text.size() - std::min(reach, text.size());
         cut > std::max(from, 2 * reach) - reach && tries < 64; --cut) {
      if (!ends_word(last_character(text.substr(0, cut)).code, first_character(text.substr(cut)).code)) continue;
      const std::size_t first = character_start(text, cut - reach), last = character_start(text, cut + reach);
      Ids whole, apart;
      encode(text.substr(first, last - first), whole);
      encode(text.substr(first, cut - first), apart);
      encode(text.substr(cut, last - cut), apart);
      if (whole == apart) return cut;
      ++tries;
    }
    return 0;
  }

  void add_text_file(TextReader& reader, const std::filesystem::path& path, bool needs_end) {
    starts_document_ = true;
    Ids ids = tokenizer_.parts().prefix;
    std::int64_t line = 1;
    const auto pass_on = [&](std::string_view text) {
      if (starts_document_ && text.empty() && ids == tokenizer_.parts().prefix) return;  // It waits for the text.
      if (starts_document_) drop_repeated_prefix(tokenizer_.parts(), ids);
      try {
        emit(ids, {});
      } catch (const RefusedId& refused) {
        const auto before = std::ranges::count(tokenizer_.decode(std::span(ids).first(refused.index)), '\n');
        refuse(path, "line {}: {}", line + before, refused.what());
      }
      line += std::ranges::count(text, '\n');
      ids.clear();
    };
    std::string text;
    for (std::size_t searched = 0; read_more(reader, text); searched = text.size()) {
      const std::string_view part = std::string_view(text).substr(0, last_safe_cut(text, searched));
      encode(part, ids);
      pass_on(part);
      text.erase(0, part.size());
      if (text.size() > max_word_bytes)
        refuse(path, "line {}: more than {} bytes follow without the end of a word", line, max_word_bytes);
    }
    encode(tokenizer_.is_bytes() ? text + reader.unfinished() : text, ids);
    finish_document(ids, needs_end);
    pass_on(text);
  }

  void add_rows(TextReader& reader, const std::filesystem::path& path) {
    const std::int64_t documents_before = counts_.documents;
    std::int64_t line = 1;
    std::string text;
    for (std::size_t searched = 0; read_more(reader, text); searched = text.size()) {
      std::size_t start = 0;
      for (std::size_t end = text.find('\n', searched); end != std::string::npos; end = text.find('\n', start)) {
        add_row(std::string_view(text).substr(start, end - start), path, line++);
        start = end + 1;
      }
      text.erase(0, start);
      if (std::ssize(text) > max_json_bytes) break;  // That is refused next.
    }
    add_row(text + reader.unfinished(), path, line);
    if (counts_.documents == documents_before) refuse(path, "has no row with any text");
  }

  void add_row(std::string_view line, const std::filesystem::path& path, std::int64_t number) {
    // Files that were joined have one before each part.
    while (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
    if (line.find_first_not_of(" \t") == std::string_view::npos) return;
    const std::string where = fmt::format("{}: line {}", path.string(), number);
    const JsonRow row = read_json_row(line, where);
    const std::optional<ChatFormat> format = row.chat ? options_.chat_format() : std::nullopt;
    starts_document_ = true;
    try {
      const ScoredIds document =
          row.chat && format ? format->encoder().supervised(*row.chat, options_.chat) : plain_row(row);
      if (row.chat && std::ranges::count(document.scored, true) == 0)
        throw InputError("has no reply of the assistant's to a message before it, so nothing to learn");
      emit(document.ids, document.scored);
    } catch (const InputError& error) {
      refuse(where, "{}", error.what());
    }
  }

  ScoredIds plain_row(const JsonRow& row) const {
    if (!row.text)
      throw InputError(
          "messages need a chat template, and none is in use; leave out --raw, or give one, as with --chat-template "
          "chatml");
    if (row.text->empty()) return {};
    const TokenizerParts& parts = tokenizer_.parts();
    const bool special_tokens = options_.chat.special_tokens || is_preformatted(parts, *row.text);
    ScoredIds document{encode_with_prefix(parts, *row.text, special_tokens), {}};
    finish_document(document.ids, true);
    if (!row.prompt_bytes) return document;
    // A token that has parts of both belongs to the completion.
    const Ids prompt =
        encode_with_prefix(parts, std::string_view(*row.text).substr(0, *row.prompt_bytes), special_tokens);
    document.scored.assign(std::ranges::mismatch(prompt, document.ids).in1 - prompt.begin(), false);
    document.scored.resize(document.ids.size(), true);
    return document;
  }

  const TextOptions& options_;
  const TakeTokens& take_;
  Tokenizer tokenizer_;
  TokenCounts counts_;
  std::int64_t done_bytes_ = 0, total_bytes_ = 0;
  bool starts_document_ = true;
};

template <class T>
std::function<T()> made_once(std::function<T()> make) {
  return [make = std::move(make), made = std::make_shared<std::optional<T>>()] {
    return *made ? **made : made->emplace(make());
  };
}

}  // namespace

DataFormat format_of(const InputFile& file) {
  if (file.size() == 0) refuse(file.path(), "is empty");
  const std::string start = file.read_text(0, 16), extension = lower_case(file.path().extension().string());
  if (is_npy(start)) return DataFormat::npy;
  if (const auto format = foreign_format(file.read_text(0, 64)))
    refuse(file.path(), "is not UTF-8 text or .npy ids but {}", *format);
  if (extension == ".npy") refuse(file.path(), "does not start like a .npy file; write it with numpy.save");
  if (extension == ".safetensors" || (start.size() > 8 && start.substr(4, 5) == std::string("\0\0\0\0{", 5)))
    return DataFormat::tokens;
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return DataFormat::json_lines;
  if (extension == ".txt") return DataFormat::text;
  std::string head = file.read_text(0, 1 << 20);
  head.erase(0, head.find_first_not_of("\xEF\xBB\xBF \t\r\n"));
  return looks_like_json_row(head.substr(0, head.find_first_of("\r\n"))) ? DataFormat::json_lines : DataFormat::text;
}

TextOptions with_memory(const TextOptions& options) {
  TextOptions result = options;
  result.tokenizer = made_once<Tokenizer>(options.tokenizer ? options.tokenizer : Tokenizer::bytes);
  if (!options.chat_format) result.chat_format = [] { return std::nullopt; };
  result.chat_format = made_once(result.chat_format);
  return result;
}

TokenCounts tokenize_corpus(const std::vector<std::filesystem::path>& files, const TextOptions& options,
                            const TakeTokens& take) {
  return CorpusTokenizer(options, take).run(files);
}

}  // namespace tessera::detail
