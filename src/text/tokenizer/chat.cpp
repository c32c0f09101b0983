#include "tessera/text/chat.hpp"

#include <algorithm>

#include "formats/companion_files.hpp"
#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "text/tokenizer/chat_encoder.hpp"

namespace tessera {

const std::string_view ChatFormat::chatml =
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' + turn.content + '<|im_end|>\\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}";

namespace {

std::optional<detail::TemplateSource> template_in_file(const std::filesystem::path& file) {
  if (!detail::entry_exists(file)) return std::nullopt;
  const detail::SharedBytes source = detail::InputFile(file).map();
  detail::jinja::check_source_size(source.bytes, file);
  return detail::TemplateSource{std::string(source.bytes), file};
}

/// The setting is one template, a list of them with names, or an object of them by name.
detail::TemplateSources templates_in_settings(const std::filesystem::path& file) {
  detail::TemplateSources found;
  if (!detail::entry_exists(file)) return found;
  const detail::Json settings = detail::Json::read(file);
  const auto take = [&](const std::string& name, const detail::Json& source) {
    if (source.kind != detail::Json::Kind::string) return;
    if (name == "default") found.usual = {source.text, file.string() + "'s chat_template"};
    if (name == "tool_use") found.tool_use = {source.text, file.string() + "'s tool_use template"};
  };
  take("default", settings["chat_template"]);
  for (const detail::Json& named : settings["chat_template"].items) {
    take(named["name"].text, named["template"]);
    take(named.key, named);
  }
  return found;
}

}  // namespace

ChatFormat::ChatFormat(const detail::TemplateSources& sources, const Tokenizer& tokenizer)
    : encoder_(std::make_shared<detail::ChatEncoder>(sources, tokenizer)) {}

ChatFormat::ChatFormat(std::string_view source, const std::string& origin, const Tokenizer& tokenizer)
    : ChatFormat({detail::TemplateSource{std::string(source), origin}}, tokenizer) {}

std::optional<ChatFormat> ChatFormat::read(const std::filesystem::path& folder, const Tokenizer& tokenizer) {
  const std::optional<detail::TemplateSources> sources = detail::find_chat_template(folder);
  return sources ? std::optional(ChatFormat(*sources, tokenizer)) : std::nullopt;
}

std::optional<detail::TemplateSources> detail::find_chat_template(const std::filesystem::path& folder) {
  TemplateSources found{template_in_file(folder / model_files::chat_template),
                        template_in_file(folder / model_files::tool_use_template)};
  if (!found.tool_use) found.tool_use = template_in_file(folder / flat_name(model_files::tool_use_template));
  for (const char* name : {model_files::tokenizer_config, model_files::chat_template_in_json}) {
    if (found.usual) break;
    TemplateSources named = templates_in_settings(folder / name);
    found.usual = std::move(named.usual);
    if (!found.tool_use) found.tool_use = std::move(named.tool_use);
  }
  return found.usual || found.tool_use ? std::optional(found) : std::nullopt;
}

std::vector<std::int32_t> ChatFormat::prompt(const std::vector<Message>& messages, const ChatOptions& options) const {
  return encoder_->prompt(detail::Chat::of(messages), options);
}

ScoredIds ChatFormat::supervised(const std::vector<Message>& messages, const ChatOptions& options) const {
  return encoder_->supervised(detail::Chat::of(messages), options);
}

std::optional<std::int32_t> ChatFormat::end_id() const { return encoder_->end_id(); }

}  // namespace tessera
