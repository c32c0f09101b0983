// The format is described in docs/data.md.

#include "data/token_file.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>

#include "data/corpus.hpp"
#include "data/data_folder.hpp"
#include "data/data_format.hpp"
#include "data/id_file.hpp"
#include "data/scratch_ids.hpp"
#include "data/survey.hpp"
#include "formats/output/places.hpp"
#include "runtime/letter_case.hpp"
#include "runtime/refuse.hpp"
#include "tessera/formats/safetensors.hpp"

namespace tessera {
namespace detail {
namespace {

constexpr const char *token_format_key = "tessera_tokens", *token_format = "1";

std::string name_of(const Tokenizer& tokenizer) { return fmt::format("{:016x}", tokenizer.fingerprint()); }

/// A model without a tokenizer takes any ids.
Tokenizer tokenizer_or_bytes(const TextOptions& options) {
  try {
    return options.tokenizer();
  } catch (const NoTokenizer&) {
    return Tokenizer::bytes();
  }
}

class StoredIds final : public IdSource {
 public:
  StoredIds(const InputFile& file, const TensorInfo& ids, const TensorInfo& marks, std::string survey)
      : file_(file), survey_(std::move(survey)), size_(marks.bytes), ids_(ids.offset), marks_(marks.offset) {}

  std::int64_t size() const override { return size_; }
  void read(std::int64_t first, std::span<std::int64_t> out) const override {
    std::vector<std::int32_t> ids(out.size());
    file_.read(ids_ + 4 * first, std::as_writable_bytes(std::span(ids)));
    std::ranges::copy(ids, out.begin());
  }
  void read_marks(std::int64_t first, std::span<std::uint8_t> out) const override {
    file_.read(marks_ + first, std::as_writable_bytes(out));
  }
  std::string stored_survey() const override { return survey_; }
  std::uint64_t stamp() const override { return file_.stamp(); }

 private:
  IdFile file_;
  std::string survey_;
  std::int64_t size_, ids_, marks_;
};

DataOptions any_ids() { return {.vocabulary = std::numeric_limits<std::int32_t>::max()}; }

bool holds_ids(const InputFile& file) {
  const std::string start = file.read_text(0, 4096);
  return start.empty() || is_npy(start) ||
         (start.find(token_format_key) != std::string::npos && format_of(file.path(), {}) == DataFormat::tokens);
}

/// Hands `append` all ids as int32, and then all marks if they are wanted.
template <class Append>
void copy_out(const ScratchIds& source, bool with_marks, const Append& append) {
  constexpr std::int64_t part = 1 << 16;
  for (std::int64_t first = 0; first < source.size(); first += part) {
    std::vector<std::int64_t> wide(std::min(part, source.size() - first));
    source.read(first, wide);
    const std::vector<std::int32_t> ids(wide.begin(), wide.end());
    append(std::as_bytes(std::span(ids)));
  }
  for (std::int64_t first = 0; with_marks && first < source.size(); first += part) {
    std::vector<std::uint8_t> marks(std::min(part, source.size() - first));
    source.read_marks(first, marks);
    append(std::as_bytes(std::span(marks)));
  }
}

void write_token_file(const std::filesystem::path& out, const ScratchIds& ids, const TextOptions& options) {
  std::map<std::string, std::string> metadata{{token_format_key, token_format},
                                              {"tokenizer", name_of(options.tokenizer())}};
  if (std::string survey = survey_to_store(ids, any_ids(), out); !survey.empty())
    metadata["survey"] = std::move(survey);
  SafetensorsWriter writer(out, {{"ids", DType::int32, {ids.size()}}, {"marks", DType::int8, {ids.size()}, "U8"}},
                           metadata);
  copy_out(ids, true, [&](std::span<const std::byte> bytes) { writer.append(bytes); });
  writer.commit();
}

}  // namespace

std::unique_ptr<IdSource> open_token_file(const InputFile& file, const TextOptions& options) {
  const SafetensorsFile stored(file.path());
  const auto noted = [&](const char* key) { return stored.metadata().contains(key) ? stored.metadata().at(key) : ""; };
  if (noted(token_format_key).empty())
    refuse(file.path(), "is a safetensors file, but not one that 'tessera tokenize' wrote");
  if (noted(token_format_key) != token_format)
    refuse(file.path(), "has the token format {}, which needs a newer tessera", noted(token_format_key));
  const TensorInfo &ids = stored.at("ids"), &marks = stored.at("marks");
  if (ids.stored_type != "I32" || marks.stored_type != "U8" || ids.bytes != 4 * marks.bytes)
    refuse(file.path(), "needs I32 ids and as many U8 marks");
  if (const Tokenizer own = tokenizer_or_bytes(options); !own.is_bytes() && name_of(own) != noted("tokenizer")) {
    refuse(file.path(), "was made with another tokenizer than the model's; tokenize the text again");
  }
  return std::make_unique<StoredIds>(file, ids, marks, noted("survey"));
}

}  // namespace detail

TokenCounts tokenize_files(const std::vector<std::filesystem::path>& files, const TextOptions& options,
                           const std::function<void(std::span<const std::int32_t>)>& take) {
  return detail::tokenize_corpus(detail::with_folders_listed(files), detail::with_memory(options),
                                 [&](auto ids, auto /*marks*/) { take(ids); });
}

TokenCounts write_tokens(const std::vector<std::filesystem::path>& files, const TextOptions& options,
                         const std::filesystem::path& out) {
  const std::vector<std::filesystem::path> inputs = detail::with_folders_listed(files);
  std::error_code ignored;
  for (const std::filesystem::path& file : inputs) {
    if (std::filesystem::equivalent(file, out, ignored))
      detail::refuse(out, "is also an input, and would be overwritten");
  }
  detail::require_free_file(out);
  if (detail::entry_exists(out) && !detail::holds_ids(detail::InputFile(out)))
    detail::refuse(out, "holds something else than ids, and is not replaced");
  const bool as_npy = detail::lower_case(out.extension().string()) == ".npy";
  detail::AtomicFile npy(out);  // Either way, this finds a bad path before the work.
  const TextOptions text = detail::with_memory(options);
  detail::ScratchIds all;
  TokenCounts counts = detail::tokenize_corpus(inputs, text, [&](auto ids, std::span<const std::uint8_t> marks) {
    if (as_npy && std::ranges::max(marks) >= detail::not_scored) {
      throw detail::RefusedId(
          "a .npy file cannot say which tokens are replies; give the output another ending, such as .tokens", 0);
    }
    all.append(ids, marks);
  });
  if (as_npy) {
    npy.append(detail::npy_header(all.size()));
    detail::copy_out(all, false, [&](std::span<const std::byte> bytes) { npy.append(bytes); });
    npy.commit();
    detail::survey_file(*detail::open_npy_ids(detail::InputFile(out)), detail::any_ids(), out);
    return counts;
  }
  detail::write_token_file(out, all, text);
  return counts;
}

}  // namespace tessera
