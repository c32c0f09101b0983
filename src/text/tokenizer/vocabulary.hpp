#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "text/tokenizer/parts.hpp"
#include "text/tokenizer/settings.hpp"

namespace tessera::detail {

/// Gives a tokenizer that is being read its tokens: first the model's, then the added ones, then their names.
class Vocabulary {
 public:
  /// The bytes that an added token's spelling stands for.
  using Decode = std::function<std::string(std::string_view)>;

  Vocabulary(TokenizerParts& parts, Decode decode) : parts_(parts), decode_(std::move(decode)) {}

  /// `spelling` must outlive this object.
  void add_model_token(std::string_view spelling, std::int32_t id, std::string bytes);
  const std::unordered_map<std::string_view, std::int32_t>& model_tokens() const { return model_ids_; }

  /// Adds a token under the id that its text has, or else the next free id. The normalizers must have been read.
  void add(ListedToken listed);
  /// Gives a token of the model another spelling.
  void rename(std::int32_t id, const std::string& text) { added_ids_[text] = id; }
  bool is_added(const std::string& text) const { return added_ids_.contains(text); }
  std::optional<std::int32_t> id_of(const std::string& text) const;

  /// Sets the names of tokens and the end id.
  void take_names(const TokenizerSettings& settings);
  /// Adds the named tokens that the vocabulary has as special ones.
  void make_named_special(const TokenizerSettings& settings);
  std::optional<std::int32_t> id_named(const std::string& name) const;
  /// Keeps the model from making special tokens, other than `unknown`, and with `all` the other added ones too.
  void reserve(std::optional<std::int32_t> unknown, bool all);

 private:
  /// The entry for a new token.
  TokenizerParts::Token& claim(std::int32_t id, std::string_view text);

  TokenizerParts& parts_;
  Decode decode_;
  std::unordered_map<std::string_view, std::int32_t> model_ids_;
  std::map<std::string, std::int32_t> added_ids_;
  std::map<std::int32_t, ListedToken> added_;
  std::vector<bool> claimed_;
};

}  // namespace tessera::detail
