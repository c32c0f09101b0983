#include "text/tokenizer/settings.hpp"

#include <algorithm>

#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "runtime/letter_case.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

Json settings_file(const std::filesystem::path& file) { return entry_exists(file) ? Json::read(file) : Json(); }

/// A token is named by its text, or by an object that has it.
Json token_text(const Json& value) { return value.kind == Json::Kind::object ? value["content"] : value; }

void read_token_names(const Json& file, TokenizerSettings& settings) {
  for (const Json& setting : file.items) {
    const Json text = token_text(setting);
    if (setting.key.ends_with("_token") && (!text || text.kind == Json::Kind::string))
      settings.named[setting.key] = text.text;
    if (setting.key != "additional_special_tokens" && setting.key != "extra_special_tokens") continue;
    for (const Json& extra : setting.items) {
      settings.extra_special.push_back(token_text(extra).text);
      if (extra.key.ends_with("_token")) settings.named[extra.key] = token_text(extra).text;
    }
  }
}

/// Folders from before `added_tokens_decoder` have these two files.
void read_older_files(const std::filesystem::path& folder, TokenizerSettings& settings) {
  read_token_names(settings_file(folder / "special_tokens_map.json"), settings);
  const Json added = settings_file(folder / "added_tokens.json");
  for (const Json& entry : added.items) {
    const auto id = static_cast<std::int32_t>(std::clamp<std::int64_t>(entry.as_integer().value_or(-1), -1, INT32_MAX));
    settings.added.push_back({{entry.key, id}, true});
  }
}

/// The tokenizer's class in lower case, or else the model's type, whose name starts the same way.
std::string tokenizer_class_name(const Json& config, const std::filesystem::path& folder) {
  Json model;
  try {
    model = settings_file(folder / model_files::config);
  } catch (const InputError&) {
    model = {};  // Whoever needs the model reports a bad config.
  }
  const std::string& type = model["model_type"].text;
  // transformers takes these families' files as they are, though most of them name Llama's class.
  for (const char* family : {"mistral", "mixtral", "ministral", "phi3", "phimoe", "deepseek"}) {
    if (type.starts_with(family)) return "";
  }
  const Json& named = config["tokenizer_class"] ? config["tokenizer_class"] : model["tokenizer_class"];
  return named ? lower_case(named.text) : type.starts_with("llama") ? "" : type;
}

}  // namespace

ListedToken ListedToken::read(const Json& entry, const std::string& origin) {
  const bool special = is_set(entry["special"]);
  if (is_set(entry["single_word"]))
    refuse(origin, "the added token {} has single_word, which is not implemented", entry["content"].excerpt());
  return {{entry["content"].text, parse_number<std::int32_t>(entry.key).value_or(-1), special, is_set(entry["lstrip"]),
           is_set(entry["rstrip"])},
          is_set(entry["normalized"], !special)};
}

TokenizerSettings TokenizerSettings::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / model_files::tokenizer_config;
  const Json config = settings_file(file);
  TokenizerSettings settings;
  settings.has_config = static_cast<bool>(config);
  read_token_names(config, settings);
  for (const Json& entry : config["added_tokens_decoder"].items)
    settings.added.push_back(ListedToken::read(entry, file));
  if (config.find("added_tokens_decoder") == nullptr) read_older_files(folder, settings);
  std::ranges::stable_sort(settings.added, {}, [](const ListedToken& listed) { return listed.token.id; });
  settings.adds_bos = is_set(config["add_bos_token"]);
  settings.adds_eos = is_set(config["add_eos_token"]);
  settings.adds_prefix_space = is_set(config["add_prefix_space"], true);
  if (config.find("legacy") != nullptr) settings.legacy = is_set(config["legacy"]);

  const std::string name = tokenizer_class_name(config, folder);
  if (name.starts_with("llama")) settings.tokenizer_class = Class::llama;
  if (name.starts_with("gemma")) settings.tokenizer_class = Class::gemma;
  if (name.starts_with("llama") || name.starts_with("roberta")) {
    settings.default_named = {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  } else if (name.starts_with("gemma")) {
    settings.default_named = {{"bos_token", "<bos>"},
                              {"eos_token", "<eos>"},
                              {"unk_token", "<unk>"},
                              {"pad_token", "<pad>"},
                              {"mask_token", "<mask>"}};
  } else if (name.starts_with("gpt2") || name.starts_with("gptneox") || name.starts_with("gpt_neox")) {
    settings.default_named = {{"bos_token", "<|endoftext|>"}, {"eos_token", "<|endoftext|>"}};
  } else if (name.starts_with("qwen")) {
    settings.default_named = {{"eos_token", "<|endoftext|>"}};
  }
  return settings;
}

SplitStage::Prefix TokenizerSettings::llama_prefix() const {
  if (!adds_prefix_space) return SplitStage::Prefix::never;
  return legacy.value_or(false) ? SplitStage::Prefix::always : SplitStage::Prefix::first;
}

std::optional<std::string> portable_tokenizer_config(const std::filesystem::path& folder, bool is_sentencepiece) {
  Json config = settings_file(folder / model_files::tokenizer_config);
  const std::string name = tokenizer_class_name(config, folder);
  const bool ignores_class = name.empty() && config["tokenizer_class"].text.starts_with("Llama");
  if (!ignores_class && (!is_sentencepiece || config["tokenizer_class"])) return std::nullopt;
  if (!config) config = Json::parse(R"({"add_bos_token": true})", "");
  config.set("tokenizer_class", Json::string(name.starts_with("llama")   ? "LlamaTokenizer"
                                             : name.starts_with("gemma") ? "GemmaTokenizer"
                                                                         : "PreTrainedTokenizerFast"));
  return config.dump(2) + "\n";
}

}  // namespace tessera::detail
