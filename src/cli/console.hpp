#pragma once
// What a person sees: notes and progress on standard error, and results on standard output.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tessera/train/reporter.hpp"

namespace tessera::cli {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// `text` with its control characters, other than line feeds and tabs, spelled out, so that it cannot steer a terminal.
std::string printable(std::string_view text);

/// One line on standard error.
void note(std::string_view text);
void report_error(const char* message) noexcept;

/// Writes to standard output at once, and throws if that fails.
void print(std::string_view text);

/// A bar that is redrawn in place on a terminal; elsewhere, a plain line now and then.
class ProgressBar {
 public:
  /// It shows nothing unless `visible`.
  ProgressBar(bool visible, std::string unit, std::int64_t done, std::int64_t total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { end_line(); }

  void update(std::int64_t done, std::string_view details);
  /// A line of its own, above the bar.
  void note(std::string_view text);
  /// Leaves the bar as it is, so that other text can follow.
  void end_line();

 private:
  bool visible_;
  bool on_terminal_;
  bool line_open_ = false;
  std::string unit_;
  std::int64_t first_, total_;
  std::int64_t last_shown_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_at_ = start_;
};

/// A bar with the speed, for one task over bytes after another. It shows nothing for less than two megabytes.
class MegabyteBar {
 public:
  void update(const std::string& task, std::int64_t done, std::int64_t total);
  void close() { bar_.reset(); }

 private:
  std::optional<ProgressBar> bar_;
  std::string task_;
  std::int64_t first_ = 0, last_ = 0;
  Clock::time_point start_;
};

/// Shows what the library reports, without tearing a bar.
class Console {
 public:
  /// It refers to this object.
  Reporter reporter();

  std::optional<ProgressBar> steps;  ///< Notes go above it while it is there.

 private:
  MegabyteBar bytes_;
};

}  // namespace tessera::cli
