#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace tessera {

/// Where the library sends what a user should know. It prints nothing by itself.
///
/// Only the first rank reports, except that every process reports its own downloads.
struct Reporter {
  /// Told one line of text, such as that a model's weights are random.
  std::function<void(const std::string& text)> on_note{};
  /// Told how many bytes of a download or of tokenizing are done.
  std::function<void(const std::string& task, std::int64_t done, std::int64_t total)> on_progress{};

  /// A reporter that writes the notes to standard error.
  static Reporter to_stderr();
  /// Calls `on_note`, if there is one.
  void note(const std::string& text) const {
    if (on_note) on_note(text);
  }
};

}  // namespace tessera
