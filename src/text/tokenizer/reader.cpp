// Reads tokenizer.json, and refuses every setting that would change the ids and is not implemented.

#include <algorithm>
#include <utility>

#include "runtime/refuse.hpp"
#include "text/tokenizer/byte_bpe.hpp"
#include "text/tokenizer/character_bpe.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace tessera::detail {
namespace {

/// Gemma's file has 34 MB and two million values.
constexpr std::int64_t max_tokenizer_bytes = 64 << 20, max_tokenizer_values = 4'000'000;
/// Each id up to the largest takes memory, whether it has a token or not.
constexpr std::int64_t max_unused_ids = 1 << 16;
/// The limit on normalizers, pre-tokenizers, a template's pieces, and the ids around a text. Every text pays for each.
constexpr std::size_t max_steps = 64;
/// How many times longer the replacements together may make a text.
constexpr std::size_t max_growth = 64;

/// Contractions, then runs of letters, of digits and of signs, each with one space before it, then white space.
constexpr std::string_view byte_level_pattern =
    R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)";

bool has_byte_level(const Json& stage) {
  return stage["type"].text == "ByteLevel" || std::ranges::any_of(stage["pretokenizers"].items, has_byte_level);
}

class TokenizerReader {
 public:
  explicit TokenizerReader(const std::filesystem::path& file)
      : origin_(file),
        root_(Json::read(file, max_tokenizer_values, max_tokenizer_bytes)),
        settings_(TokenizerSettings::read(file.parent_path())),
        byte_level_(has_byte_level(root_["pre_tokenizer"])) {
    parts_->origin = origin_;
    check_model(root_["model"]);
    if (byte_level_ || settings_.tokenizer_class == TokenizerSettings::Class::other) {
      read_normalizer(root_["normalizer"]);
      read_pre_tokenizer(root_["pre_tokenizer"]);
      read_decoder(root_["decoder"]);
    } else {
      take_pipeline_of_class();
    }
    read_model(root_["model"]);
    read_added_tokens();
    read_post_processor(root_["post_processor"]);
    const std::optional<std::int32_t> begin = vocabulary_.id_named("bos_token");
    if (begin && settings_.adds_bos && parts_->prefix.empty()) parts_->prefix = {*begin};
  }

  std::shared_ptr<const TokenizerParts> parts() const { return parts_; }

 private:
  [[noreturn]] void not_implemented(std::string_view what, const Json& value) const {
    refuse(origin_, "the {} {} is not implemented", what, (value["type"] ? value["type"] : value).excerpt());
  }

  void require_few(std::size_t count, std::string_view what) const {
    if (count > max_steps) refuse(origin_, "has more than {} {}", max_steps, what);
  }

  void grow_by(std::size_t factor) {
    growth_ *= std::max<std::size_t>(factor, 1);
    if (growth_ > max_growth) refuse(origin_, "its replacements may make a text more than {} times longer", max_growth);
  }

  void check_model(const Json& model) const {
    if (model["type"] && model["type"].text != "BPE") not_implemented("model", model);
    if (model["vocab"].kind != Json::Kind::object || model["merges"].kind != Json::Kind::array)
      refuse(origin_, "has no BPE model with a vocab and merges; only BPE is implemented");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix", "dropout"}) {
      const Json& value = model[key];
      if (!value.text.empty() && value.text != "false" && value.as_number() != 0.0)
        refuse(origin_, "the model's {} {} is not implemented", key, value.excerpt());
    }
    if (byte_level_ && is_set(model["byte_fallback"]))
      refuse(origin_, "byte_fallback with a ByteLevel pre_tokenizer is not implemented");
  }

  void read_model(const Json& model) {
    std::vector<std::pair<std::string, std::int32_t>> in_bytes;
    const std::int64_t max_id = std::ssize(model["vocab"].items) + max_unused_ids - 1;
    for (const Json& entry : model["vocab"].items) {
      const std::int64_t number = entry.as_integer().value_or(-1);
      if (number < 0 || number > max_id)
        refuse(origin_, "the token '{}' has the id {}, not one from 0 to {}", entry.key, entry.excerpt(), max_id);
      const auto id = static_cast<std::int32_t>(number);
      const std::optional<std::string> bytes = byte_level_ ? byte_level_bytes(entry.key) : std::nullopt;
      vocabulary_.add_model_token(entry.key, id, bytes ? *bytes : decoded(entry.key));
      if (bytes) in_bytes.emplace_back(*bytes, id);
    }
    Merges merges;
    for (const Json& merge : model["merges"].items) read_merge(merge, merges);
    const bool ignores_merges = is_set(model["ignore_merges"]);
    if (byte_level_) {
      auto bpe = std::make_unique<ByteBpe>(in_bytes, std::move(merges), ignores_merges);
      if (model["unk_token"] && !bpe->has_all_bytes()) not_implemented("unk_token", model["unk_token"]);
      parts_->model = std::move(bpe);
      return;
    }
    if (model["unk_token"]) unknown_ = vocabulary_.id_of(model["unk_token"].text);
    if (model["unk_token"] && !unknown_)
      refuse(origin_, "the vocab lacks the unk_token {}", model["unk_token"].excerpt());
    parts_->model = std::make_unique<CharacterBpe>(
        vocabulary_.model_tokens(), std::move(merges),
        CharacterBpe::Options{is_set(model["byte_fallback"]), unknown_, is_set(model["fuse_unk"]), ignores_merges});
  }

  void read_merge(const Json& merge, Merges& merges) const {
    const std::size_t space = merge.text.find(' ');
    if (merge.items.size() != 2 && space == std::string::npos)
      refuse(origin_, "the merge {} is not a pair", merge.excerpt());
    const std::string left = merge.items.empty() ? merge.text.substr(0, space) : merge.items[0].text;
    const std::string right = merge.items.empty() ? merge.text.substr(space + 1) : merge.items[1].text;
    const auto needed = [&](const std::string& text) {
      const auto found = vocabulary_.model_tokens().find(text);
      if (found == vocabulary_.model_tokens().end())
        refuse(origin_, "the merge {} needs '{}', which the vocab lacks", merge.excerpt(),
               text.substr(0, max_json_key_bytes));
      return found->second;
    };
    const Ids ids{needed(left), needed(right), needed(left + right)};
    merges.add(ids[0], ids[1], ids[2]);
  }

  void take_pipeline_of_class() {
    const bool is_llama = settings_.tokenizer_class == TokenizerSettings::Class::llama;
    if (is_llama) {
      parts_->stages.push_back({std::string(space_mark), settings_.llama_prefix()});
    } else {
      parts_->normalizers.push_back({.literal = " ", .content = std::string(space_mark)});
    }
    parts_->strips_first_space = is_llama && settings_.adds_prefix_space;
  }

  Pattern pattern_of(const Json& step) const {
    const Json &literal = step["pattern"]["String"], &regex = step["pattern"]["Regex"];
    if (!literal && !regex) not_implemented("pattern", step["pattern"]);
    return {(literal ? literal : regex).text, static_cast<bool>(literal), origin_};
  }

  void read_normalizer(const Json& step) {
    const std::string& type = step["type"].text;
    if (!step) return;
    if (type == "Sequence") {
      for (const Json& each : step["normalizers"].items) read_normalizer(each);
      return;
    }
    require_few(parts_->normalizers.size() + 1, "normalizers");
    Normalizer& normalizer = parts_->normalizers.emplace_back();
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      normalizer.form = {type[2] == 'K', type.back() == 'C'};
    } else if (type == "Prepend") {
      normalizer.content = step["prepend"].text;
      if (normalizer.content.size() > max_growth) not_implemented("Prepend of", step["prepend"]);
    } else if (type == "Replace") {
      normalizer.content = step["content"].text;
      normalizer.literal = step["pattern"]["String"].text;
      if (normalizer.literal.empty() && normalizer.pattern.emplace(pattern_of(step)).can_match_nothing())
        not_implemented("Replace of empty matches by", step["pattern"]);
      grow_by(normalizer.content.size());
    } else {
      not_implemented("normalizer", step);
    }
  }

  void read_pre_tokenizer(const Json& stage) {
    const std::string& type = stage["type"].text;
    if (!stage) return;
    if (type == "Sequence") {
      for (const Json& each : stage["pretokenizers"].items) read_pre_tokenizer(each);
      return;
    }
    if (std::exchange(after_byte_level_, type == "ByteLevel")) not_implemented("pre_tokenizer after ByteLevel,", stage);
    require_few(parts_->stages.size() + 1, "pre_tokenizers");
    SplitStage& split = parts_->stages.emplace_back();
    if (type == "ByteLevel") {
      if (is_set(stage["add_prefix_space"], true)) split.prefix = SplitStage::Prefix::always;
      if (is_set(stage["use_regex"], true)) split.pattern.emplace(byte_level_pattern, false, origin_);
    } else if (type == "Digits") {
      split.pattern.emplace(is_set(stage["individual_digits"]) ? "\\p{N}" : "\\p{N}+", false, origin_);
    } else if (type == "Split") {
      split.pattern = pattern_of(stage);
      split.matches = behavior_of(stage["behavior"]);
      split.inverts = is_set(stage["invert"]);
    } else if (type == "Metaspace") {
      split.space = replacement_of(stage);
      split.prefix = prefix_of(stage);
      split.matches = SplitStage::Matches::merged_with_next;
      if (is_set(stage["split"], true)) split.pattern.emplace(split.space, true, origin_);
      grow_by(split.space.size());
    } else {
      not_implemented("pre_tokenizer", stage);
    }
  }

  SplitStage::Matches behavior_of(const Json& behavior) const {
    if (behavior.text == "Isolated") return SplitStage::Matches::isolated;
    if (behavior.text == "Removed") return SplitStage::Matches::removed;
    if (behavior.text == "MergedWithPrevious") return SplitStage::Matches::merged_with_previous;
    if (behavior.text == "MergedWithNext") return SplitStage::Matches::merged_with_next;
    not_implemented("Split behavior", behavior);
  }

  std::string replacement_of(const Json& metaspace) const {
    const std::string& mark = metaspace["replacement"].text;
    if (mark.empty() || first_character(mark).size != mark.size())
      refuse(origin_, "the replacement of a Metaspace must be one character");
    return mark;
  }

  SplitStage::Prefix prefix_of(const Json& metaspace) const {
    const Json& scheme = metaspace["prepend_scheme"];
    if (scheme.text == "never" || !is_set(metaspace["add_prefix_space"], true)) return SplitStage::Prefix::never;
    if (scheme.text == "first") return SplitStage::Prefix::first;
    if (scheme && scheme.text != "always") not_implemented("prepend_scheme", scheme);
    return SplitStage::Prefix::always;
  }

  void read_decoder(const Json& step) {
    const std::string& type = step["type"].text;
    if (!step || (byte_level_ && type == "ByteLevel")) return;
    if (byte_level_) not_implemented("decoder", step);
    if (type == "ByteLevel") refuse(origin_, "has a ByteLevel decoder, but no ByteLevel pre_tokenizer");
    if (type == "Sequence") {
      for (const Json& each : step["decoders"].items) read_decoder(each);
    } else if (type == "Metaspace") {
      space_ = replacement_of(step);
      parts_->strips_first_space = prefix_of(step) != SplitStage::Prefix::never;
    } else if (type == "Replace" && step["content"].text == " " && !step["pattern"]["String"].text.empty()) {
      space_ = step["pattern"]["String"].text;
    } else if (type == "Strip" && step["content"].text == " " && step["stop"].as_integer() == 0 &&
               (step["start"].as_integer() == 0 || step["start"].as_integer() == 1)) {
      parts_->strips_first_space = step["start"].as_integer() == 1;
    } else if (type != "ByteFallback" && type != "Fuse") {
      not_implemented("decoder", step);
    }
  }

  /// What a spelling that is not in byte-level characters stands for.
  std::string decoded(std::string_view spelling) const {
    if (byte_level_) return std::string(spelling);
    const std::optional<char> byte = fallback_byte(spelling);
    return byte ? std::string(1, *byte) : with_replaced(spelling, space_, " ");
  }

  void read_added_tokens() {
    for (const Json& entry : root_["added_tokens"].items) vocabulary_.add(ListedToken::read(entry, origin_));
    // transformers adds the tokens that only the settings have.
    for (const ListedToken& listed : settings_.added) {
      if (!vocabulary_.is_added(listed.token.text)) vocabulary_.add(listed);
    }
    vocabulary_.take_names(settings_);
    if (byte_level_) return;
    vocabulary_.make_named_special(settings_);
    vocabulary_.reserve(unknown_, false);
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

  std::string origin_;
  Json root_;
  TokenizerSettings settings_;
  bool byte_level_, after_byte_level_ = false;
  std::string space_{space_mark};  ///< How the vocabulary spells a space, unless it is byte-level.
  std::optional<std::int32_t> unknown_;
  std::size_t growth_ = 1;
  std::shared_ptr<TokenizerParts> parts_ = std::make_shared<TokenizerParts>();
  Vocabulary vocabulary_{*parts_, [this](std::string_view spelling) { return decoded(spelling); }};
};

}  // namespace

std::shared_ptr<const TokenizerParts> read_tokenizer(const std::filesystem::path& file) {
  return TokenizerReader(file).parts();
}

}  // namespace tessera::detail
