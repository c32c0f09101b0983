#include "text/tokenizer/sentencepiece.hpp"

#include <sentencepiece_processor.h>

#include <set>

#include "formats/file.hpp"
#include "runtime/refuse.hpp"
#include "text/tokenizer/character_bpe.hpp"
#include "text/tokenizer/piecewise.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace tessera::detail {
namespace {

using Processor = sentencepiece::SentencePieceProcessor;

constexpr std::int64_t max_sentencepiece_bytes = 32 << 20;

/// The library would put a space before every text. Here the stages before it decide where one goes.
class SentencePieceModel final : public WordModel {
 public:
  explicit SentencePieceModel(const InputFile& file) : origin_(file.path()) {
    if (file.size() > max_sentencepiece_bytes)
      refuse(origin_, "has {} bytes, and the limit for a SentencePiece model is {}", file.size(),
             max_sentencepiece_bytes);
    const std::string bytes = file.read_text(0, file.size());
    load(as_stored_, bytes);
    std::vector<std::string> pieces;
    check(as_stored_.Encode("a", &pieces));
    adds_space_ = !pieces.empty() && pieces[0].starts_with(space_mark);
    // The library has no switch for it, but in a protocol buffer a field that is repeated overrides the first. This is
    // `normalizer_spec { add_dummy_prefix: false }`.
    if (adds_space_) load(without_space_, bytes + std::string("\x1A\x02\x18\x00", 4));
    for (int id = 0; id < as_stored_.GetPieceSize(); ++id) {
      const std::string piece = with_replaced(as_stored_.IdToPiece(id), space_mark, " ");
      for (std::size_t space = piece.find(' ', 1); space != std::string::npos; space = piece.find(' ', space + 1))
        before_spaces_.insert(last_character(std::string_view(piece).substr(0, space)).code);
    }
  }

  const Processor& processor() const { return as_stored_; }
  bool adds_space() const { return adds_space_; }

  /// Unigram adds its scores up in float32, so in a long text the rounding, and with it the ids, would depend on where
  /// a word stands. Words that no piece joins are therefore given to the library one by one.
  void encode(std::string_view text, Ids& ids) const override {
    std::size_t start = 0;
    for (std::size_t space = text.find(' ', 1); adds_space_ && space != std::string_view::npos;
         space = text.find(' ', space + 1)) {
      const std::int32_t before = last_character(text.substr(0, space)).code;
      if (is_white_space(before) || before_spaces_.contains(before)) continue;
      encode_in_blocks(text.substr(start, space - start), ids);
      start = space;
    }
    encode_in_blocks(text.substr(start), ids);
  }

 private:
  void encode_in_blocks(std::string_view word, Ids& ids) const {
    // The library needs some hundred times a text's size in memory.
    constexpr std::size_t block = 32 << 10;
    PiecewiseEncoder encoder([this](std::string_view piece, Ids& out) { encode_at_once(piece, out); });
    std::string_view rest = word;
    for (std::size_t end = block; end < rest.size(); end += block) {
      const std::size_t done = encoder.encode_start(rest.substr(0, character_start(rest, end)), ids);
      rest.remove_prefix(done);
      end -= done;
    }
    encoder.encode_rest(rest, ids);
  }

  template <class Status>
  void check(const Status& status) const {
    if (!status.ok()) refuse(origin_, "SentencePiece failed on a text: {}", status.ToString());
  }

  void load(Processor& processor, const std::string& bytes) const {
    if (processor.LoadFromSerializedProto(bytes).ok() && processor.GetPieceSize() > 0) return;
    refuse(origin_,
           "is neither JSON nor a whole SentencePiece model. If it is tiktoken's, as Llama 3's is, name the model's "
           "tokenizer.json; if it is a pointer of Git LFS, run 'git lfs pull'.");
  }

  void encode_at_once(std::string_view text, Ids& ids) const {
    // A model that trims white space keeps only the space that it has put there itself.
    const bool leaves_space = adds_space_ && text.size() > 1 && text[0] == ' ';
    Ids found;
    check(
        (adds_space_ && !leaves_space ? without_space_ : as_stored_).Encode(text.substr(leaves_space ? 1 : 0), &found));
    ids.insert(ids.end(), found.begin(), found.end());
  }

  std::string origin_;
  Processor as_stored_, without_space_;
  bool adds_space_ = false;
  /// The characters that some piece has before a space. The library takes the mark for a space too.
  std::set<std::int32_t> before_spaces_{first_character(space_mark).code};
};

std::string bytes_of_piece(std::string_view piece) {
  const std::optional<char> byte = fallback_byte(piece);
  return byte ? std::string(1, *byte) : with_replaced(piece, space_mark, " ");
}

void place_spaces(const TokenizerSettings& settings, bool model_adds_space, TokenizerParts& parts) {
  using Class = TokenizerSettings::Class;
  if (settings.tokenizer_class == Class::llama) {
    parts.stages.push_back({.space = std::string(space_mark), .prefix = settings.llama_prefix(), .keeps_spaces = true});
    parts.strips_first_space = settings.adds_prefix_space;
  } else if (settings.tokenizer_class == Class::other && model_adds_space) {
    if (settings.legacy.value_or(true)) {
      parts.normalizers.push_back({.content = " "});
    } else {
      parts.stages.push_back(
          {.space = std::string(space_mark), .prefix = SplitStage::Prefix::first, .keeps_spaces = true});
    }
    parts.strips_first_space = true;
  }
}

}  // namespace

bool is_sentencepiece_file(const std::filesystem::path& file) {
  if (file.extension() == ".json") return false;
  const std::string start = InputFile(file).read_text(0, 64);
  const std::size_t first = start.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  return first != std::string::npos && start[first] != '{';
}

std::shared_ptr<const TokenizerParts> read_sentencepiece(const std::filesystem::path& file) {
  auto model = std::make_unique<SentencePieceModel>(InputFile(file));
  const Processor& processor = model->processor();
  TokenizerSettings settings = TokenizerSettings::read(file.parent_path());
  const auto parts = std::make_shared<TokenizerParts>();
  parts->origin = file;
  place_spaces(settings, model->adds_space(), *parts);

  Vocabulary vocabulary(*parts, bytes_of_piece);
  const int size = processor.GetPieceSize();
  for (int id = 0; id < size; ++id)
    vocabulary.add_model_token(processor.IdToPiece(id), id, bytes_of_piece(processor.IdToPiece(id)));
  for (ListedToken listed : settings.added) {
    const std::int32_t id = listed.token.id;
    if (id >= 0 && id < size && !vocabulary.id_of(listed.token.text)) vocabulary.rename(id, listed.token.text);
    listed.token.special |= id >= 0 && id < size && processor.IsControl(id);
    listed.normalized = false;
    vocabulary.add(listed);
  }
  for (int id = 0; id < size; ++id) {
    if ((processor.IsControl(id) || processor.IsUnknown(id)) && !parts->tokens[id].special)
      vocabulary.add({{processor.IdToPiece(id), id, true}});
  }
  for (const auto& [name, id] : {std::pair{"bos_token", processor.bos_id()}, std::pair{"eos_token", processor.eos_id()},
                                 std::pair{"unk_token", processor.unk_id()}}) {
    if (id >= 0) settings.default_named[name] = processor.IdToPiece(id);
  }
  vocabulary.take_names(settings);
  vocabulary.make_named_special(settings);
  // The library finds a model's user-defined pieces in any text, and Gemma marks turns with such pieces.
  vocabulary.reserve(processor.unk_id(), true);
  const std::optional<std::int32_t> begin = vocabulary.id_named("bos_token");
  if (begin && (settings.adds_bos || !settings.has_config)) parts->prefix = {*begin};
  if (parts->end_id && settings.adds_eos) parts->suffix = {*parts->end_id};
  parts->model = std::move(model);
  return parts;
}

}  // namespace tessera::detail
