#include "formats/companion_files.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "formats/config_json.hpp"
#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "formats/output/folder_change.hpp"
#include "formats/weight_files.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "tessera/runtime/error.hpp"
#include "text/tokenizer/sentencepiece.hpp"
#include "text/tokenizer/settings.hpp"

namespace tessera {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view vocabulary_files[] = {detail::model_files::tokenizer, "tokenizer.model", "tiktoken.model",
                                                 "vocab.json", "vocab.txt"};
constexpr std::string_view tokenizer_setting_files[] = {
    "merges.txt",        detail::model_files::tokenizer_config, "special_tokens_map.json",
    "added_tokens.json", detail::model_files::chat_template,    detail::model_files::chat_template_in_json};
constexpr std::string_view model_setting_files[] = {detail::model_files::generation_config, "preprocessor_config.json",
                                                    "video_preprocessor_config.json", "processor_config.json"};

/// Whether a file is one of the named templates, under its own name or its `flat_name`.
bool is_named_template(std::string_view name) {
  const std::string_view folder = detail::model_files::more_templates;
  return name.starts_with(folder) && name.ends_with(".jinja") && name.find_first_of("/.") == folder.size();
}

bool is_tokenizer_file(std::string_view name) {
  return is_named_template(name) ||
         std::ranges::count(vocabulary_files, name) + std::ranges::count(tokenizer_setting_files, name) > 0;
}

bool is_companion_file(std::string_view name) {
  return is_tokenizer_file(name) || std::ranges::count(model_setting_files, name) > 0;
}

/// The parsed settings, or none if tessera cannot parse them. The file is still copied, for programs that can.
std::optional<ModelConfig> settings_in(const std::string& text, const std::string& name) {
  try {
    return ModelConfig::parse(text, name);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

namespace detail {

std::vector<std::string> companion_names() {
  std::vector<std::string> names(std::begin(vocabulary_files), std::end(vocabulary_files));
  names.insert(names.end(), std::begin(tokenizer_setting_files), std::end(tokenizer_setting_files));
  names.insert(names.end(), std::begin(model_setting_files), std::end(model_setting_files));
  names.emplace_back(model_files::tool_use_template);
  return names;
}

bool is_model_file(const std::string& name) {
  return is_weight_file(name) || is_companion_file(name) || name == model_files::config ||
         name == model_files::export_record;
}

bool has_code(const Json& auto_map, const fs::path& folder) {
  if (auto_map.kind == Json::Kind::string)
    return entry_exists(folder / (auto_map.text.substr(0, auto_map.text.find('.')) + ".py"));
  return std::ranges::all_of(auto_map.items, [&](const Json& entry) { return has_code(entry, folder); });
}

std::set<std::string> list_model_folder(const fs::path& folder) {
  std::set<std::string> names = list_folder(folder);
  if (!is_folder(folder / model_files::more_templates)) return names;
  names.erase(model_files::more_templates);
  for (const std::string& name : list_folder(folder / model_files::more_templates))
    names.insert(fmt::format("{}/{}", model_files::more_templates, name));
  return names;
}

std::string flat_name(std::string name) {
  std::ranges::replace(name, '/', '.');
  return name;
}

CompanionFiles::CompanionFiles(const fs::path& folder) {
  for (const std::string& name : list_model_folder(folder)) {
    if (!is_companion_file(name)) continue;
    std::string own_name = name;
    if (is_named_template(name)) own_name[name.find_first_of("/.")] = '/';
    files_[own_name] = read_file(folder / name);
  }
}

void CompanionFiles::set_templates(const std::string* usual, const std::string* tool_use) {
  std::erase_if(files_, [](const auto& file) { return is_named_template(file.first); });
  if (usual != nullptr) files_[model_files::chat_template] = *usual;
  if (tool_use != nullptr) files_[model_files::tool_use_template] = *tool_use;
}

bool CompanionFiles::has_tokenizer() const {
  return std::ranges::any_of(vocabulary_files,
                             [&](std::string_view name) { return files_.contains(std::string(name)); });
}

std::int64_t CompanionFiles::bytes() const {
  std::int64_t total = 0;
  for (const auto& [name, contents] : files_) total += std::ssize(contents);
  return total;
}

void CompanionFiles::drop_tokenizer() {
  std::erase_if(files_, [](const auto& file) { return is_tokenizer_file(file.first); });
}

void CompanionFiles::take_tokenizer(const fs::path& from) {
  drop_tokenizer();
  for (auto& [name, contents] : CompanionFiles(is_folder(from) ? from : from.parent_path()).files_) {
    if (is_tokenizer_file(name)) files_[name] = std::move(contents);
  }
  if (!is_folder(from)) {
    files_.erase(model_files::tokenizer);  // It would come before a SentencePiece model.
    files_[is_sentencepiece_file(from) ? model_files::sentencepiece : model_files::tokenizer] = read_file(from);
  }
  const bool is_sentencepiece = !files_.contains(model_files::tokenizer) && files_.contains(model_files::sentencepiece);
  if (auto config = portable_tokenizer_config(is_folder(from) ? from : from.parent_path(), is_sentencepiece))
    files_[model_files::tokenizer_config] = *std::move(config);
}

void CompanionFiles::continue_from(const CompanionFiles& earlier) {
  const bool keeps_tokenizer = has_tokenizer();
  for (const auto& [name, contents] : earlier.files_) {
    if (!keeps_tokenizer || !is_tokenizer_file(name)) files_[name] = contents;
  }
}

std::vector<std::int32_t> CompanionFiles::stop_ids(const ModelConfig& config) const {
  const auto file = files_.find(model_files::generation_config);
  const std::optional<ModelConfig> own = file != files_.end() ? settings_in(file->second, file->first) : std::nullopt;
  return (own && own->contains("eos_token_id") ? *own : config).end_of_sequence_ids();
}

void CompanionFiles::set_stop_ids(const std::vector<std::int32_t>& ids, const ModelConfig& config) {
  const std::string name = model_files::generation_config;
  const bool exists = files_.contains(name);
  // transformers does not look at the config if there is a generation config, even one without ids.
  if (ids.empty() || (!exists && ids == config.end_of_sequence_ids())) return;
  std::optional<ModelConfig> settings = settings_in(exists ? files_[name] : "{}", name);
  if (!settings || settings->end_of_sequence_ids() == ids) return;
  for (const char* key : {"bos_token_id", "pad_token_id"}) {
    const std::optional<std::int64_t> id = parse_config_json(config.text_settings().json(), name)[key].as_integer();
    if (id && !exists) settings->set(key, std::to_string(*id));
  }
  settings->set("eos_token_id", fmt::format("[{}]", fmt::join(ids, ", ")));
  files_[name] = settings->json();
}

void CompanionFiles::forget_absent_code(const fs::path& destination) {
  for (auto& [name, contents] : files_) {
    if (!name.ends_with("_config.json") || contents.find("\"auto_map\"") == std::string::npos) continue;
    Json settings = parse_config_json(contents, name);
    if (has_code(settings["auto_map"], destination)) continue;
    std::erase_if(settings.items, [](const Json& member) { return member.key == "auto_map"; });
    if (name == model_files::tokenizer_config && files_.contains(model_files::tokenizer))
      settings.set("tokenizer_class", Json::string("PreTrainedTokenizerFast"));
    contents = settings.dump(2) + "\n";
  }
}

void CompanionFiles::write(const fs::path& folder) const {
  for (const auto& [name, contents] : files_) {
    if (is_named_template(name)) make_folder(folder / model_files::more_templates);
    write_file(folder / name, contents);
  }
}

void CompanionFiles::write_flat(const fs::path& folder) const {
  for (const auto& [name, contents] : files_) write_file(folder / flat_name(name), contents);
}

}  // namespace detail

void copy_companion_files(const fs::path& from_folder, const fs::path& to_folder) {
  std::error_code ignored;
  if (fs::equivalent(from_folder, to_folder, ignored)) return;
  detail::CompanionFiles files(from_folder);
  files.forget_absent_code(to_folder);
  detail::FolderChange change(to_folder);
  files.write(change.stage());
  // What is left of another tokenizer, such as its chat template, would be taken for this one's.
  change.commit([&](const std::string& name) { return files.has_tokenizer() && is_tokenizer_file(name); });
}

std::vector<std::int32_t> read_stop_ids(const fs::path& folder, const ModelConfig& config) {
  if (detail::entry_exists(folder / detail::model_files::generation_config)) {
    std::vector<std::int32_t> ids =
        ModelConfig::read(folder / detail::model_files::generation_config).end_of_sequence_ids();
    if (!ids.empty()) return ids;
  }
  return config.end_of_sequence_ids();
}

bool has_tokenizer(const fs::path& folder) {
  return std::ranges::any_of(vocabulary_files,
                             [&](std::string_view name) { return detail::entry_exists(folder / name); });
}

}  // namespace tessera
