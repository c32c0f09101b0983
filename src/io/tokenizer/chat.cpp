#include "tessera/io/chat.hpp"

#include <algorithm>

#include "io/file.hpp"
#include "io/model_files.hpp"
#include "io/tokenizer/chat_encoder.hpp"

namespace tessera {

const std::string_view ChatFormat::chatml =
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' + turn.content + '<|im_end|>\\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}";

ChatFormat::ChatFormat(std::string_view source, const std::string& origin, const Tokenizer& tokenizer)
    : encoder_(std::make_shared<detail::ChatEncoder>(source, origin, tokenizer)) {}

std::optional<ChatFormat> ChatFormat::read(const std::filesystem::path& folder, const Tokenizer& tokenizer) {
  const std::optional<detail::TemplateSource> source = detail::find_chat_template(folder);
  return source ? std::optional(ChatFormat(source->text, source->origin, tokenizer)) : std::nullopt;
}

std::optional<detail::TemplateSource> detail::find_chat_template(const std::filesystem::path& folder) {
  if (const std::filesystem::path file = folder / detail::model_files::chat_template; detail::entry_exists(file)) {
    const SharedBytes source = InputFile(file).map();
    jinja::check_source_size(source.bytes, file);
    return TemplateSource{std::string(source.bytes), file};
  }
  for (const std::filesystem::path& file :
       {folder / detail::model_files::tokenizer_config, folder / detail::model_files::chat_template_in_json}) {
    if (!detail::entry_exists(file)) continue;
    const detail::Json settings = detail::Json::read(file);
    const detail::Json* source = &settings["chat_template"];
    for (const detail::Json& named : settings["chat_template"].items) {
      if (named["name"].text == "default") source = &named["template"];
    }
    if (source->kind == detail::Json::Kind::string)
      return TemplateSource{source->text, file.string() + "'s chat_template"};
  }
  return std::nullopt;
}

std::vector<std::int32_t> ChatFormat::prompt(const std::vector<Message>& messages, const ChatOptions& options) const {
  return encoder_->prompt(detail::Chat::of(messages), options);
}

ScoredIds ChatFormat::supervised(const std::vector<Message>& messages, const ChatOptions& options) const {
  return encoder_->supervised(detail::Chat::of(messages), options);
}

std::optional<std::int32_t> ChatFormat::end_id() const { return encoder_->end_id(); }

}  // namespace tessera
