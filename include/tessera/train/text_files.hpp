#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tessera/data/token_data.hpp"
#include "tessera/train/reporter.hpp"
#include "tessera/train/settings.hpp"

namespace tessera {

/// Files of text and of rows, with the tokenizer of a model that is named as `--model` is. It reads no config, so it
/// also serves models that tessera cannot run.
class TextFiles {
 public:
  /// Each of `names` is a file, a folder, a glob or `-`. The settings name a model, a tokenizer or both.
  TextFiles(const std::vector<std::string>& names, ModelSettings model, FileSettings reading = {},
            Reporter reporter = {});

  /// As `tokenize_files`.
  TokenCounts tokenize(const std::function<void(std::span<const std::int32_t>)>& take) const;
  /// As `write_tokens`.
  TokenCounts write(const std::filesystem::path& out) const;

 private:
  std::vector<std::filesystem::path> files_;
  TextOptions options_;
  Reporter reporter_;
};

}  // namespace tessera
