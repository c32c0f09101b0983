// Reads tokenizer.json, and refuses every setting that would change the ids and is not implemented.

#include <algorithm>

#include "io/file.hpp"
#include "io/json.hpp"
#include "io/model_files.hpp"
#include "io/tokenizer/parts.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

/// Each id up to the largest takes memory, whether it has a token or not.
constexpr std::int64_t max_unused_ids = 1 << 16;
constexpr std::size_t max_added_token_bytes = 1024;
/// Of normalizers, of pre-tokenizers, of a template's pieces, and of the ids around a text. Every text pays for each.
constexpr std::size_t max_steps = 64;

/// Contractions, then runs of letters, of digits and of signs, each with one space before it, then white space.
constexpr std::string_view byte_level_pattern =
    R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)";

/// The vocabulary spells each byte as a visible character: itself if it is one, and otherwise the next from 256 on.
std::vector<int> bytes_by_spelling() {
  std::vector<int> bytes(256, -1);
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = byte > 0x20 && (byte < 0x7F || byte > 0xA0) && byte != 0xAD;
    (visible ? bytes[byte] : bytes.emplace_back()) = byte;
  }
  return bytes;
}

class TokenizerReader {
 public:
  explicit TokenizerReader(const std::filesystem::path& file) : origin_(file), root_(Json::read(file)) {
    parts_->origin = origin_;
    read_model(root_["model"]);
    read_normalizer(root_["normalizer"]);
    read_pre_tokenizer(root_["pre_tokenizer"]);
    if (!byte_level_) refuse(origin_, "has no ByteLevel pre_tokenizer; only byte-level BPE is implemented");
    if (root_["decoder"] && root_["decoder"]["type"].text != "ByteLevel") not_implemented("decoder", root_["decoder"]);
    for (const Json& token : root_["added_tokens"].items) read_added(token);
    read_post_processor(root_["post_processor"]);
    const std::filesystem::path settings = file.parent_path() / model_files::tokenizer_config;
    if (entry_exists(settings)) read_settings(Json::read(settings));
    index_words();
  }

  std::shared_ptr<const TokenizerParts> parts() const { return parts_; }

 private:
  [[noreturn]] void not_implemented(std::string_view what, const Json& value) const {
    refuse(origin_, "the {} {} is not implemented", what, (value["type"] ? value["type"] : value).excerpt());
  }

  static bool is_set(const Json& flag, bool otherwise = false) { return flag ? flag.text == "true" : otherwise; }

  void require_few(std::size_t count, std::string_view what) const {
    if (count > max_steps) refuse(origin_, "has more than {} {}", max_steps, what);
  }

  /// The place of a token that is new.
  TokenizerParts::Token& claim(std::int32_t id, std::string_view text) {
    if (id >= std::ssize(parts_->tokens)) {
      parts_->tokens.resize(id + 1);
      claimed_.resize(id + 1);
    }
    if (claimed_[id]) refuse(origin_, "the id {} is given to two tokens, of which one is '{}'", id, text);
    claimed_[id] = true;
    return parts_->tokens[id];
  }

  /// Nothing unless it is spelled in bytes, which an added token in the vocabulary need not be.
  std::optional<std::string> bytes_of(std::string_view spelling) const {
    std::string bytes;
    while (!spelling.empty()) {
      const Character next = first_character(spelling);
      if (next.code < 0 || next.code >= std::ssize(spellings_) || spellings_[next.code] < 0) return std::nullopt;
      bytes += static_cast<char>(spellings_[next.code]);
      spelling.remove_prefix(next.size);
    }
    return bytes;
  }

  void read_model(const Json& model) {
    if (model["type"] && model["type"].text != "BPE") not_implemented("model", model);
    if (model["vocab"].kind != Json::Kind::object || model["merges"].kind != Json::Kind::array) {
      refuse(origin_, "has no BPE model with a vocab and merges; only byte-level BPE is implemented");
    }
    for (const char* key : {"byte_fallback", "continuing_subword_prefix", "end_of_word_suffix", "dropout"}) {
      const Json& value = model[key];
      if (!value.text.empty() && value.text != "false" && value.as_number() != 0.0) {
        refuse(origin_, "the model's {} {} is not implemented; only byte-level BPE is", key, value.excerpt());
      }
    }
    parts_->byte_ids.fill(-1);
    vocabulary_.reserve(model["vocab"].items.size());
    const std::int64_t max_id = std::ssize(model["vocab"].items) + max_unused_ids - 1;
    for (const Json& entry : model["vocab"].items) {
      const std::int64_t number = entry.as_integer().value_or(-1);
      if (number < 0 || number > max_id)
        refuse(origin_, "the token '{}' has the id {}, not one from 0 to {}", entry.key, entry.excerpt(), max_id);
      const auto id = static_cast<std::int32_t>(number);
      const std::optional<std::string> bytes = bytes_of(entry.key);
      claim(id, entry.key).bytes = bytes.value_or(entry.key);
      vocabulary_.emplace(entry.key, id);
      if (bytes) word_ids_.push_back(id);
      if (bytes && bytes->size() == 1) parts_->byte_ids[static_cast<unsigned char>((*bytes)[0])] = id;
    }
    if (model["unk_token"] && std::ranges::count(parts_->byte_ids, -1) > 0)
      not_implemented("unk_token", model["unk_token"]);
    for (const Json& merge : model["merges"].items) read_merge(merge);
  }

  void read_merge(const Json& merge) {
    const std::size_t space = merge.text.find(' ');
    if (merge.items.size() != 2 && space == std::string::npos)
      refuse(origin_, "the merge {} is not a pair", merge.excerpt());
    const std::string left = merge.items.empty() ? merge.text.substr(0, space) : merge.items[0].text;
    const std::string right = merge.items.empty() ? merge.text.substr(space + 1) : merge.items[1].text;
    const auto needed = [&](const std::string& text) {
      const auto found = vocabulary_.find(text);
      if (found == vocabulary_.end())
        refuse(origin_, "the merge {} needs '{}', which the vocab lacks", merge.excerpt(),
               text.substr(0, max_json_key_bytes));
      return found->second;
    };
    const Ids ids{needed(left), needed(right), needed(left + right)};
    parts_->merges.add(ids[0], ids[1], ids[2]);
  }

  void read_normalizer(const Json& normalizer) {
    const std::string& type = normalizer["type"].text;
    if (type == "Sequence") {
      for (const Json& each : normalizer["normalizers"].items) read_normalizer(each);
    } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      parts_->normal_forms.push_back({type[2] == 'K', type.back() == 'C'});
      require_few(parts_->normal_forms.size(), "normalizers");
    } else if (normalizer) {
      not_implemented("normalizer", normalizer);
    }
  }

  void read_pre_tokenizer(const Json& stage) {
    const std::string& type = stage["type"].text;
    if (!stage) return;
    if (type == "Sequence") {
      for (const Json& each : stage["pretokenizers"].items) read_pre_tokenizer(each);
      return;
    }
    if (byte_level_) not_implemented("pre_tokenizer after ByteLevel,", stage);
    require_few(parts_->stages.size() + 1, "pre_tokenizers");
    SplitStage& split = parts_->stages.emplace_back();
    if (type == "ByteLevel") {
      byte_level_ = true;
      split.adds_space = is_set(stage["add_prefix_space"], true);
      if (is_set(stage["use_regex"], true)) split.pattern.emplace(byte_level_pattern, false, origin_);
    } else if (type == "Digits") {
      split.pattern.emplace(is_set(stage["individual_digits"]) ? "\\p{N}" : "\\p{N}+", false, origin_);
    } else if (type == "Split") {
      const Json &literal = stage["pattern"]["String"], &regex = stage["pattern"]["Regex"],
                 &behavior = stage["behavior"];
      if (!literal && !regex) not_implemented("pattern", stage["pattern"]);
      split.pattern.emplace((literal ? literal : regex).text, static_cast<bool>(literal), origin_);
      if (behavior.text != "Isolated" && behavior.text != "Removed") not_implemented("Split behavior", behavior);
      (is_set(stage["invert"]) ? split.keeps_rest : split.keeps_matches) = behavior.text == "Isolated";
    } else {
      not_implemented("pre_tokenizer", stage);
    }
  }

  void read_added(const Json& entry) {
    AddedToken token{entry["content"].text, 0, is_set(entry["special"]), is_set(entry["lstrip"]),
                     is_set(entry["rstrip"])};
    const auto check_content = [&] {
      if (token.text.empty() || token.text.size() > max_added_token_bytes)
        refuse(origin_, "the added token {} has no content of 1 to {} bytes", entry.excerpt(), max_added_token_bytes);
    };
    check_content();
    if (is_set(entry["single_word"]))
      refuse(origin_, "the added token '{}' has single_word, which is not implemented", token.text);
    // As in the tokenizers library, the file's own id does not count.
    const std::optional<std::int32_t> known = id_of(token.text);
    token.id = known.value_or(std::max(static_cast<std::int32_t>(vocabulary_.size()), last_added_ + 1));
    (known ? parts_->tokens[token.id] : claim(token.id, token.text)) = {token.text, token.special};
    last_added_ = std::max(last_added_, token.id);
    added_ids_[token.text] = token.id;
    const bool normalizes = is_set(entry["normalized"], !token.special);
    if (normalizes) token.text = parts_->normalize(token.text);
    check_content();
    (normalizes ? parts_->after_normalizing : parts_->before_normalizing).add(token);
  }

  void add_around(Ids& side, const Json& number) {
    const std::int64_t id = number.as_integer().value_or(-1);
    if (id < 0 || id >= std::ssize(parts_->tokens))
      refuse(origin_, "the post_processor has {} in place of a token's id", number.excerpt());
    side.push_back(static_cast<std::int32_t>(id));
    require_few(parts_->prefix.size() + parts_->suffix.size(), "ids around a text");
  }

  void read_post_processor(const Json& processor) {
    const std::string& type = processor["type"].text;
    if (type == "Sequence") {
      for (const Json& each : processor["processors"].items) read_post_processor(each);
    } else if (type == "RobertaProcessing" && processor["cls"].items.size() == 2 &&
               processor["sep"].items.size() == 2) {
      add_around(parts_->prefix, processor["cls"].items[1]);
      add_around(parts_->suffix, processor["sep"].items[1]);
    } else if (type == "TemplateProcessing") {
      require_few(processor["single"].items.size(), "pieces in a post_processor");
      Ids* side = &parts_->prefix;
      for (const Json& piece : processor["single"].items) {
        if (piece["Sequence"]) side = &parts_->suffix;
        for (const Json& id : processor["special_tokens"][piece["SpecialToken"]["id"].text]["ids"].items)
          add_around(*side, id);
      }
    } else if (processor && type != "ByteLevel") {
      not_implemented("post_processor", processor);
    }
  }

  std::optional<std::int32_t> id_named(const std::string& name) const {
    const auto text = parts_->named.find(name);
    return text != parts_->named.end() ? id_of(text->second) : std::nullopt;
  }

  std::optional<std::int32_t> id_of(const std::string& text) const {
    if (added_ids_.contains(text)) return added_ids_.at(text);
    return vocabulary_.contains(text) ? std::optional(vocabulary_.at(text)) : std::nullopt;
  }

  void read_settings(const Json& settings) {
    // transformers adds the tokens that only this file has.
    for (const Json& token : settings["added_tokens_decoder"].items) {
      if (!added_ids_.contains(token["content"].text)) read_added(token);
    }
    for (const Json& setting : settings.items) {
      const Json& text = setting.kind == Json::Kind::object ? setting["content"] : setting;
      if (setting.key.ends_with("_token") && text.kind == Json::Kind::string) parts_->named[setting.key] = text.text;
    }
    parts_->end_id = id_named("eos_token");
    const std::optional<std::int32_t> begin = id_named("bos_token");
    if (begin && is_set(settings["add_bos_token"]) && parts_->prefix.empty()) parts_->prefix = {*begin};
  }

  void index_words() {
    const bool takes_whole_words = is_set(root_["model"]["ignore_merges"]);
    parts_->reach = std::vector<std::atomic<TokenizerParts::Reach>>(parts_->tokens.size());
    parts_->words.reserve(word_ids_.size());
    for (const std::int32_t id : word_ids_) {
      parts_->words.emplace(parts_->tokens[id].bytes, id);
      if (takes_whole_words) parts_->reach[id] = TokenizerParts::Reach::reached;
    }
  }

  std::string origin_;
  Json root_;
  std::shared_ptr<TokenizerParts> parts_ = std::make_shared<TokenizerParts>();
  std::vector<int> spellings_ = bytes_by_spelling();
  std::unordered_map<std::string_view, std::int32_t> vocabulary_;
  std::map<std::string, std::int32_t> added_ids_;
  std::int32_t last_added_ = -1;
  Ids word_ids_;
  std::vector<bool> claimed_;
  bool byte_level_ = false;
};

}  // namespace

std::shared_ptr<const TokenizerParts> read_tokenizer(const std::filesystem::path& file) {
  return TokenizerReader(file).parts();
}

}  // namespace tessera::detail
