#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>

#include "formats/companion_files.hpp"
#include "tessera/data/token_data.hpp"
#include "text/tokenizer/chat_encoder.hpp"
#include "train/source/model_place.hpp"

namespace tessera::detail {

/// The tokenizer and the chat template that the settings name, or else the model's. Each is read at its first use, so
/// a model whose tokenizer is not implemented still runs on ids.
class TextChoice : public std::enable_shared_from_this<TextChoice> {
 public:
  TextChoice(const ModelSettings& settings, const ModelPlace& place, const Reporter& reporter);

  /// Bytes, if there is none and those can be what the model reads. Otherwise that is a `NoTokenizer`.
  Tokenizer tokenizer() const;
  /// Nothing if there is no template.
  std::optional<ChatFormat> chat_format() const;
  const ChatOptions& chat_options() const { return chat_; }
  /// They share this object.
  TextOptions text_options() const;

  /// Puts what the settings name among a model's files, so that the model is used as it was trained.
  void apply_to(CompanionFiles& files) const;
  /// The ids that end a text and a reply, as far as tessera can read the tokenizer and the template.
  std::vector<std::int32_t> end_ids() const;
  /// Whether the model itself has this file as `folder` has it.
  bool model_shares(const std::filesystem::path& folder, const char* name) const;
  bool names_tokenizer() const { return !tokenizer_name_.empty(); }
  /// Whether text is taken as bytes, by choice or for want of a tokenizer.
  bool takes_bytes() const { return !tokenizer_path_; }

 private:
  bool model_reads_bytes() const;

  std::string model_, tokenizer_name_;
  ChatOptions chat_;
  Reporter reporter_;
  bool raw_, needs_tokenizer_;
  std::optional<std::filesystem::path> model_folder_;  ///< An adapter's, if it has its own tokenizer.
  std::optional<std::filesystem::path> weights_folder_;
  std::optional<std::filesystem::path> tokenizer_path_;  ///< A file or a folder.
  std::optional<TemplateSources> templates_;             ///< Unless they are found beside the tokenizer.
  mutable std::mutex reading_;                           ///< Ranks may ask for the tokenizer at once.
  mutable std::optional<Tokenizer> tokenizer_;
};

}  // namespace tessera::detail
