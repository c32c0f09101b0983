#include "console.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "tessera/runtime/error.hpp"

namespace tessera::cli {
namespace {

std::string clock_time(double seconds) {
  const auto whole = std::llround(std::min(seconds, 1e15));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void write_error(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool control = (byte < 0x20 && c != '\n' && c != '\t') || byte == 0x7F;
    shown += control ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return shown;
}

void note(std::string_view text) { write_error(printable(text) + '\n'); }

void report_error(const char* message) noexcept {
  try {
    note(std::string("tessera: ") + message);
  } catch (const std::exception&) {
    write_error("tessera: out of memory\n");
  }
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output");
  }
}

ProgressBar::ProgressBar(bool visible, std::string unit, std::int64_t done, std::int64_t total)
    : visible_(visible),
      on_terminal_(isatty(STDERR_FILENO) == 1),
      unit_(std::move(unit)),
      first_(done),
      total_(total),
      last_shown_(done) {}

void ProgressBar::update(std::int64_t done, std::string_view details) {
  const double quiet = seconds_since(shown_at_);
  const bool due = on_terminal_ ? quiet >= 0.1 : quiet >= 60 || (done - last_shown_) * 20 >= total_ - first_;
  const bool wanted = due || done == total_ || last_shown_ == first_;
  if (!visible_ || done <= first_ || !wanted) return;
  last_shown_ = done;
  shown_at_ = Clock::now();

  const double elapsed = seconds_since(start_);
  const double left = elapsed / static_cast<double>(done - first_) * static_cast<double>(total_ - done);
  const std::string time = done == total_ ? "in " + clock_time(elapsed) : clock_time(left) + " left";
  std::string line = fmt::format("{} {}/{}  {}  {}", unit_, done, total_, details, time);
  if (!on_terminal_) return cli::note(line);

  constexpr std::int64_t cells = 20;
  const std::int64_t filled = done * cells / total_;
  line = fmt::format("[{}{}] {}", std::string(filled, '#'), std::string(cells - filled, '.'), line);
  write_error("\r" + line.substr(0, terminal_width() - 1) + "\x1b[K");
  line_open_ = true;
}

void ProgressBar::note(std::string_view text) {
  if (!visible_) return;
  if (std::exchange(line_open_, false)) write_error("\r\x1b[K");
  cli::note(text);
}

void ProgressBar::end_line() {
  if (std::exchange(line_open_, false)) write_error("\n");
}

void MegabyteBar::update(const std::string& task, std::int64_t done, std::int64_t total) {
  constexpr std::int64_t megabyte = 1'000'000;
  if (total < 2 * megabyte || (task == task_ && done / megabyte == last_ / megabyte)) return;
  if (!bar_ || task != task_ || done < last_) {
    bar_.emplace(true, printable(task) + ": MB", done / megabyte, total / megabyte);
    first_ = done;
    start_ = Clock::now();
  }
  task_ = task;
  last_ = done;
  bar_->update(done / megabyte,
               fmt::format("{:.1f} MB/s", static_cast<double>(done - first_) / megabyte / seconds_since(start_)));
  if (done / megabyte == total / megabyte) close();
}

Reporter Console::reporter() {
  const auto show_note = [this](const std::string& text) {
    bytes_.close();
    if (steps) return steps->note(text);
    note(text);
  };
  return {show_note, [this](const std::string& task, auto done, auto total) { bytes_.update(task, done, total); }};
}

}  // namespace tessera::cli
