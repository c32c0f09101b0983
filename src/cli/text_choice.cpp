#include "cli/text_choice.hpp"

#include <utility>

#include "cli/console.hpp"
#include "cli/downloads.hpp"
#include "io/companion_files.hpp"
#include "io/file.hpp"
#include "tessera/io/weight_folder.hpp"

namespace tessera::cli {
namespace {

std::filesystem::path folder_with(const std::filesystem::path& path) {
  return detail::is_folder(path) ? path : path.parent_path();
}

}  // namespace

TextChoice::TextChoice(const CommonOptions& options, std::optional<std::filesystem::path> model_folder)
    : options_(options.text), speaks_(options.place().index == 0), model_folder_(std::move(model_folder)) {
  if (names_tokenizer()) {
    const std::optional<HubModel> hub = from_hub(options_.tokenizer);
    tokenizer_path_ = hub ? hub->folder() : std::filesystem::absolute(options_.tokenizer);
    tokenizer();
  } else if (model_folder_ && has_tokenizer(*model_folder_)) {
    tokenizer_path_ = model_folder_;
  }
  if (options_.chat_template.empty()) return;
  template_ =
      options_.chat_template == "chatml" ? ChatFormat::chatml : detail::InputFile(options_.chat_template).map().bytes;
  chat_format();
}

Tokenizer TextChoice::tokenizer() const {
  if (!tokenizer_) tokenizer_ = tokenizer_path_ ? Tokenizer::read(*tokenizer_path_) : Tokenizer::bytes();
  return *tokenizer_;
}

std::optional<ChatFormat> TextChoice::chat_format() const {
  if (options_.raw) return std::nullopt;
  if (template_) return ChatFormat(*template_, options_.chat_template, tokenizer());
  const std::optional<std::filesystem::path> folder = tokenizer_path_ ? folder_with(*tokenizer_path_) : model_folder_;
  return folder ? ChatFormat::read(*folder, tokenizer()) : std::nullopt;
}

TextOptions TextChoice::text_options() const {
  TextOptions text{[this] { return tokenizer(); }, [this] { return chat_format(); }, options_.chat};
  if (!speaks_) return text;
  text.on_progress = [bar = std::make_shared<MegabyteBar>()](std::int64_t done, std::int64_t total) {
    bar->update("tokenizing", done, total);
  };
  return text;
}

void TextChoice::describe_in(const std::filesystem::path& folder) const {
  if (names_tokenizer() && tokenizer_path_) detail::replace_tokenizer(*tokenizer_path_, folder);
  if (template_) detail::write_file(folder / "chat_template.jinja", *template_);
}

}  // namespace tessera::cli
