#include "data/corpus.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "data/data_format.hpp"
#include "data/ordered_work.hpp"
#include "data/row_encoder.hpp"
#include "data/row_readers.hpp"
#include "data/text_reader.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/device.hpp"
#include "text/tokenizer/piecewise.hpp"
#include "text/tokenizer/preformatted.hpp"

namespace tessera::detail {
namespace {

/// BPE merging needs some forty times a word's size in memory.
constexpr std::size_t max_word_bytes = 16 << 20;
/// A file that starts with so many rows without a reply has the wrong columns, and is not read to its end.
constexpr std::int64_t rows_before_giving_up = 10'000;

constexpr std::size_t rows_in_a_job = 64;
/// One thread reads and parses, and cannot feed more.
constexpr int most_tokenizing_threads = 16;

class CorpusTokenizer {
 public:
  CorpusTokenizer(const TextOptions& options, const TakeTokens& take)
      : options_(options), take_(take), tokenizer_(options.tokenizer()) {}

  CorpusCounts run(const std::vector<std::filesystem::path>& files) {
    const auto size_of = [](const std::filesystem::path& path) { return is_stream(path) ? 0 : InputFile(path).size(); };
    for (const std::filesystem::path& path : files) total_bytes_ += size_of(path);
    for (const std::filesystem::path& path : files) {
      const std::int64_t size = size_of(path);
      ByteStream stream(path);
      const DataFormat format = format_of(stream, options_);
      if (format == DataFormat::npy || format == DataFormat::tokens) refuse(path, "has ids already, and no text");
      if (format == DataFormat::text) {
        add_text_file(stream, files.size() > 1);
      } else {
        add_rows(stream, format, size);
      }
      report_progress(size);
      done_bytes_ += size;
    }
    const LeftOut& lost = counts_.without_reply;
    if (!may_leave_out(lost.count, lost.count + counts_.documents, options_)) {
      throw InputError(fmt::format("{}. {} of {} examples have nothing to learn, and --max-left-out allows {:g}%",
                                   lost.instance, lost.count, lost.count + counts_.documents,
                                   100 * options_.max_left_out));
    }
    return counts_;
  }

 private:
  void report_progress(std::int64_t in_file) {
    const std::int64_t done = std::min(done_bytes_ + in_file, total_bytes_);
    if (options_.on_progress && std::exchange(reported_bytes_, done) != done) options_.on_progress(done, total_bytes_);
  }

  /// An empty `scored` means that all ids count in the loss.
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

  void add_text_file(ByteStream& stream, bool needs_end) {
    TextReader reader(stream);
    starts_document_ = true;
    Ids ids = tokenizer_.parts().prefix;
    std::int64_t line = 1;
    const auto pass_on = [&](std::string_view text) {
      if (starts_document_ && text.empty() && ids == tokenizer_.parts().prefix) return;  // The prefix waits for text.
      if (starts_document_) drop_repeated_prefix(tokenizer_.parts(), ids);
      try {
        emit(ids, {});
      } catch (const RefusedId& refused) {
        const auto before = std::ranges::count(tokenizer_.decode(std::span(ids).first(refused.index)), '\n');
        refuse(stream.name(), "line {}: {}", line + before, refused.what());
      }
      line += std::ranges::count(text, '\n');
      ids.clear();
    };
    std::string text;
    PiecewiseEncoder encoder(tokenizer_.parts(), options_.chat.special_tokens);
    work_.run([&] {
      for (std::int64_t read_lines = 1; reader.append_to(text);) {
        report_progress(stream.file_offset());
        PiecewiseEncoder::Piece piece = encoder.cut_start(text);
        text.erase(0, piece.own_text().size());
        read_lines += std::ranges::count(piece.own_text(), '\n');
        work_.add([&, own = std::move(piece)]() -> OrderedWork::Sequel {
          Ids made;
          encoder.encode(own, made);
          return [&, made = std::move(made), part = std::string(own.own_text())] {
            ids.insert(ids.end(), made.begin(), made.end());
            pass_on(part);
          };
        });
        if (text.size() > max_word_bytes)
          refuse(stream.name(), "line {}: more than {} bytes follow without the end of a word", read_lines,
                 max_word_bytes);
      }
    });
    encoder.encode(encoder.rest(tokenizer_.is_bytes() ? text + reader.unfinished() : text), ids);
    finish_document(tokenizer_.parts(), ids, needs_end);
    pass_on(text);
  }

  void add_rows(ByteStream& stream, DataFormat format, std::int64_t size) {
    const std::int64_t documents_before = counts_.documents;
    LeftOut lost;
    bool has_switched_off = false;
    const auto require_document = [&] {
      if (counts_.documents > documents_before) return;
      if (lost.count == 0 && has_switched_off)
        refuse(stream.name(), R"(has no row to train on, since "weight" or "train" switches them off)");
      if (lost.count == 0) refuse(stream.name(), "has no row with any text");
      throw InputError(lost.instance);
    };
    const auto add = [&](const EncodedRow& row) {
      if (row.failure) std::rethrow_exception(row.failure);
      has_switched_off |= row.is_switched_off;
      if (row.lack.empty()) return emit_row(row);
      if (lost.count++ == 0) lost.instance = row.where + ": " + row.lack;
      if (lost.count == rows_before_giving_up) require_document();
    };
    std::vector<std::pair<Json, std::string>> waiting;
    const auto hand_over = [&] {
      if (waiting.empty()) return;
      work_.add([this, &add, format, rows = std::exchange(waiting, {})]() mutable -> OrderedWork::Sequel {
        std::vector<EncodedRow> encoded;
        encoded.reserve(rows.size());
        for (auto& [row, where] : rows) {
          if (encoded.emplace_back(rows_.encode(std::move(row), where, format == DataFormat::table)).failure) break;
        }
        return [&add, encoded = std::move(encoded)] { std::ranges::for_each(encoded, add); };
      });
    };
    const TakeRow take = [&](Json row, const std::string& where) {
      if (format != DataFormat::parquet) report_progress(stream.file_offset());
      waiting.emplace_back(std::move(row), where);
      if (waiting.size() == rows_in_a_job) hand_over();
    };
    work_.run([&] {
      try {
        read_rows(stream, format, options_.columns, take,
                  [&](double share) { report_progress(std::llround(share * static_cast<double>(size))); });
      } catch (...) {
        hand_over();  // A fault in an earlier row is the one to report.
        throw;
      }
      hand_over();
    });
    require_document();
    if (counts_.without_reply.count == 0) counts_.without_reply.instance = lost.instance;
    counts_.without_reply.count += lost.count;
  }

  void emit_row(const EncodedRow& row) {
    if (row.is_example && row.document.ids.size() > longest_example_) {
      longest_example_ = row.document.ids.size();
      counts_.longest_example = row.where;
    }
    starts_document_ = true;
    try {
      emit(row.document.ids, row.document.scored);
    } catch (const InputError& error) {
      refuse(row.where, "{}", error.what());
    }
  }

  const TextOptions& options_;
  const TakeTokens& take_;
  Tokenizer tokenizer_;
  RowEncoder rows_{options_};
  CorpusCounts counts_;
  std::size_t longest_example_ = 0;
  std::int64_t done_bytes_ = 0, total_bytes_ = 0, reported_bytes_ = -1;
  bool starts_document_ = true;
  OrderedWork work_{std::min(available_threads(), most_tokenizing_threads)};
};

template <class T>
std::function<T()> made_once(std::function<T()> make) {
  return
      [make = std::move(make), made = std::make_shared<std::optional<T>>(), making = std::make_shared<std::mutex>()] {
        const std::scoped_lock lock(*making);
        return *made ? **made : made->emplace(make());
      };
}

}  // namespace

bool may_leave_out(std::int64_t count, std::int64_t total, const TextOptions& options) {
  return count == 0 ||
         (count < total && static_cast<double>(count) / static_cast<double>(total) <= options.max_left_out);
}

TextOptions with_memory(const TextOptions& options) {
  options.columns.check();
  TextOptions result = options;
  result.tokenizer = made_once<Tokenizer>(options.tokenizer ? options.tokenizer : Tokenizer::bytes);
  if (!options.chat_format) result.chat_format = [] { return std::nullopt; };
  result.chat_format = made_once(result.chat_format);
  return result;
}

CorpusCounts tokenize_corpus(const std::vector<std::filesystem::path>& files, const TextOptions& options,
                             const TakeTokens& take) {
  if (!(options.columns.chosen + options.columns.rejected).empty())
    refuse("--columns", "chosen and rejected are for train --objective dpo");
  return CorpusTokenizer(options, take).run(files);
}

}  // namespace tessera::detail
